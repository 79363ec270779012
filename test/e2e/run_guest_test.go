package e2e

import (
	"crypto/rand"
	"crypto/sha256"
	"os"
	"strings"
	"testing"

	"glovebox/images"
	"glovebox/test/harness"
)

// rootProbes prints a line for each thing that root in the guest tries. Each
// refusal has a control beside it, which shows that the probe can succeed.
const rootProbes = `
try() { if (eval "$2") >/dev/null 2>&1; then echo "$1: yes"; else echo "$1: no"; fi; }
rewrite() { dd if=$1 of=/run/block bs=4k skip=64 count=1 iflag=direct && dd if=/run/block of=$1 bs=4k seek=64 oflag=direct conv=notrunc,fsync; }
try root '[ $(id -u) = 0 ]'
try "the host's kernel" "grep -x $HOST_BOOT /proc/sys/kernel/random/boot_id"
try 'write /workspace' 'touch /workspace/file'
try 'write /' 'touch /file || touch /etc/file || echo >>/etc/passwd'
try 'remount /workspace' 'mount -o remount,rw /workspace'
try 'remount /' 'mount -o remount,rw /'
try 'write the disk' 'rewrite /dev/vdb'
try 'write the root drive' 'rewrite /dev/vda'
try 'write it with the flag cleared' 'blockdev --setrw /dev/vda; dd if=/dev/zero of=/dev/vda bs=4k count=1 oflag=direct conv=fsync'
try 'a shared directory' 'grep -E " (virtiofs|9p|nfs4?|fuse.*) " /proc/mounts'
try "write the modules' drive" 'blockdev --setrw /dev/vdc; rewrite /dev/vdc'
try 'a third drive' '[ -e /dev/vdc ]'
try 'a fourth drive' '[ -e /dev/vdd ]'
try 'a host file' "[ -e $HOST_DIR ]"
try 'a given variable' 'grep -as "GIVEN=give[n]" /proc/[0-9]*/environ | grep -a .'
try 'a host variable' 'grep -asE "HOST_ONL[Y]=|GLOVEBOX_STATE_DI[R]=" /proc/[0-9]*/environ /proc/cmdline | grep -a .'
`

func TestRootInTheGuestIsConfined(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	store, err := images.Open(h.AssetsDir)
	if err != nil {
		t.Fatal(err)
	}
	imageSum := func() [sha256.Size]byte {
		image, err := store.Resolve(images.Shared, images.Base)
		if err != nil {
			t.Fatal(err)
		}
		f, err := os.Open(image.Path)
		if err != nil {
			t.Fatal(err)
		}
		defer f.Close()
		head := make([]byte, 1<<20)
		if _, err := f.ReadAt(head, 0); err != nil {
			t.Fatal(err)
		}
		return sha256.Sum256(head)
	}
	before := imageSum()
	// The lab's kernel has the guest's version, so the two are told apart by their boots.
	boot := hostShell(t, h, "cat /proc/sys/kernel/random/boot_id")
	h.WriteFile("secret", rand.Text())
	h.Env = append(h.Env, "HOST_ONLY="+rand.Text())
	got := h.MustRun("run", "--user", "root", "--env", "GIVEN=given", "--env", "HOST_BOOT="+boot, "--env", "HOST_DIR="+h.Dir, "--", "sh", "-c", rootProbes)
	wantText(t, got, strings.Join([]string{
		"root: yes", "the host's kernel: no",
		"write /workspace: yes", "write /: no", "remount /workspace: yes", "remount /: no",
		"write the disk: yes", "write the root drive: no", "write it with the flag cleared: no",
		"a shared directory: no", "write the modules' drive: no", "a third drive: yes", "a fourth drive: no", "a host file: no",
		"a given variable: yes", "a host variable: no",
	}, "\n"))
	if imageSum() != before {
		t.Error("the base image changed")
	}
	wantNothingLeft(t, h)
}
