package importer

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"glovebox/images/internal/check"
	"glovebox/images/oci"
	"glovebox/internal/imagetest"
	"glovebox/internal/must"
)

// ownChild returns the /proc folder of this process's one child.
func ownChild(t *testing.T) string {
	lists, _ := filepath.Glob("/proc/self/task/*/children")
	var pids []string
	for _, list := range lists {
		data, _ := os.ReadFile(list)
		pids = append(pids, strings.Fields(string(data))...)
	}
	if len(pids) != 1 {
		t.Fatalf("the children are %q", pids)
	}
	return "/proc/" + pids[0]
}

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
	proc := ownChild(t)
	status := must.Get(os.ReadFile(proc + "/status"))(t)
	for _, line := range []string{`Uid:(\t19\d{8}){4}`, `Gid:(\t19\d{8}){4}`, `Groups:\s*`, `CapPrm:\t0+`, "NoNewPrivs:\t1", "Seccomp:\t2"} {
		if !regexp.MustCompile("(?m)^" + line + "$").Match(status) {
			t.Errorf("its status has no line %q:\n%s", line, status)
		}
	}
	if must.Get(os.Readlink(proc+"/ns/net"))(t) == must.Get(os.Readlink("/proc/self/ns/net"))(t) {
		t.Error("it has the host's network")
	}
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
		if last, done := r.follow(strings.NewReader(reports)); done && last.Progress != nil {
			t.Errorf("took %+v for the last report", last)
		}
	})
}

func TestTheFilter(t *testing.T) {
	attempts := func() string {
		_, inet := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0)
		_, local := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM, 0)
		plain, nested := exec.Command("true"), exec.Command("true")
		nested.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWUSER}
		return fmt.Sprint(inet == nil, local == nil, plain.Run() == nil, nested.Run() == nil, unix.Unshare(0) == nil)
	}
	if os.Getenv("FILTERED") != "" {
		runtime.LockOSThread()
		must.Do(t, filterSyscalls())
		fmt.Println(attempts())
		return
	}
	if got := attempts(); got != "true true true true true" {
		t.Skipf("without the filter, this machine allows only %s", got)
	}
	child := exec.Command(os.Args[0], "-test.run=^TestTheFilter$")
	child.Env = append(os.Environ(), "FILTERED=1")
	if got := string(must.Get(child.Output())(t)); !strings.HasPrefix(got, "false true true false false\n") {
		t.Errorf("got %s", got)
	}
}
