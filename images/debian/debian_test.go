package debian

import (
	"crypto/sha1"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"glovebox/internal/must"
)

// A host without Debian's keyring gets it from the mirror, and builds with it.
func TestSetupWithoutTheKeyring(t *testing.T) {
	must.BeRoot(t)
	if os.Getenv("GLOVEBOX_TEST_LONG") != "1" {
		t.Skip("downloads Debian's packages; set GLOVEBOX_TEST_LONG=1")
	}
	b := bootstrap{work: t.TempDir(), say: t.Logf}
	must.Do(t, b.prepare(t.Context()))
	must.Do(t, b.keyring(t.Context(), os.DevNull))
	must.Do(t, b.build(t.Context(), System{Name: "base", WithKernel: true}, filepath.Join(b.work, "root")))
	for _, name := range []string{"keyring.deb", "kernel.deb"} {
		must.Get(os.Stat(filepath.Join(b.work, name)))(t)
	}
}

func TestOnlyPinnedKeysAreKept(t *testing.T) {
	ours, theirs := "\x99\x00\x06\x04 ours", "\x99\x00\x06\x04other"
	user, signature, trust := "\xcd\x04user", "\xc2\xc0\x00"+strings.Repeat("s", 192), "\xb0\x04trst"
	want := fmt.Sprintf("%X", sha1.Sum([]byte(ours)))
	got := pinnedKeys([]byte(theirs+user+ours+user+signature+trust+user+theirs+signature+"\x99\xff\xffcut"), []string{want})
	if len(got) != 1 || string(got[want]) != ours+user+signature {
		t.Errorf("got %q", got)
	}
}

func FuzzPinnedKeys(f *testing.F) {
	f.Add([]byte("\x99\x00\x06\x04 ours\xcd\x04user\xc2\xff\x00\x00\x00\x01s"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if keys := pinnedKeys(data, debianKeys); len(keys) > 0 {
			t.Fatal("made-up bytes passed for Debian's keys")
		}
	})
}
