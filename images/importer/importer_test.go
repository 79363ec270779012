package importer

import (
	"bytes"
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"strings"
	"testing"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"glovebox/images/internal/check"
	"glovebox/images/oci"
	"glovebox/internal/imagetest"
	"glovebox/internal/must"
)

func TestTheImporterIsConfined(t *testing.T) {
	must.BeRoot(t)
	t.Setenv("SOME_SECRET", "hunter2")
	hostFile := must.TempFile(t, nil).Name()
	// The importer waits for the dial, so it is there to be looked at.
	dialled, looked := make(chan struct{}, maxDials), make(chan struct{})
	ended := make(chan error, 1)
	work, registry := t.TempDir(), imagetest.NewRegistry(t, nil)
	go func() {
		_, _, err := Run(t.Context(), work, Request{
			Job: oci.Job{Remote: &oci.Remote{Reference: registry.Host + "/app:1"}},
			CheckAddress: func(netip.Addr) error {
				dialled <- struct{}{}
				<-looked
				return errors.New("not today")
			},
		})
		ended <- err
	}()
	select {
	case <-dialled:
	case err := <-ended:
		t.Fatalf("it ended without a dial: %v", err)
	}
	defer func() {
		close(looked)
		check.WantError(t, <-ended, fs.ErrPermission, "not today")
	}()
	proc := must.ConfinedChild(t)
	for path, want := range map[string]bool{scratchDir: true, hostFile: false, "/etc/passwd": false, "/proc/self": false} {
		if _, err := os.Stat(proc + "/root" + path); (err == nil) != want {
			t.Errorf("its %s: %v", path, err)
		}
	}
	if err := unix.Access(proc+"/root/usr", unix.W_OK); !errors.Is(err, unix.EROFS) {
		t.Errorf("its /usr can be written: %v", err)
	}
	if bytes.Contains(must.Get(os.ReadFile(proc+"/environ"))(t), []byte("hunter2")) {
		t.Error("it has our environment")
	}
}

func FuzzReports(f *testing.F) {
	f.Add(`{"Progress":{"Step":"a"}}` + "\n" + `{"Image":{"Name":"app"}}`)
	f.Add(`{"Error":"no","Kind":99}`)
	f.Fuzz(func(t *testing.T, reports string) {
		r := Request{Progress: func(p oci.Progress) {
			if len(p.Step) > maxTextBytes || !utf8.ValidString(p.Step) {
				t.Errorf("passed on the step %q", p.Step)
			}
		}}
		if last, err := r.follow(strings.NewReader(reports)); err == nil && last.Progress != nil {
			t.Errorf("took %+v for the last report", last)
		}
	})
}
