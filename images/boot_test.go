package images

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ulikunitz/xz"
	"golang.org/x/sys/unix"

	"glovebox/images/boot"
	"glovebox/images/internal/check"
	"glovebox/internal/must"
)

// elfWith is an x86-64 ELF header followed by text.
func elfWith(text string) []byte {
	h := elf.Header64{Type: uint16(elf.ET_EXEC), Machine: uint16(elf.EM_X86_64), Version: 1}
	copy(h.Ident[:], elf.ELFMAG+"\x02\x01\x01")
	data, _ := binary.Append(nil, binary.LittleEndian, h)
	return append(data, text...)
}

func bzImage(payload []byte) []byte {
	data := make([]byte, 1024)
	data[0x1f1] = 1
	copy(data[0x202:], "HdrS\x0f\x02")
	binary.LittleEndian.PutUint32(data[0x24c:], uint32(len(payload)))
	return append(data, payload...)
}

func TestKernelELF(t *testing.T) {
	want := elfWith("Linux version %s\x00Linux version 6.1.0-test (builder)")
	size := binary.LittleEndian.AppendUint32(nil, uint32(len(want)))
	var packed bytes.Buffer
	w, _ := xz.NewWriter(&packed)
	_, _ = w.Write(want)
	w.Close()
	for name, data := range map[string][]byte{
		"elf": want, "gzip": bzImage(gzipped(want)), "zstd": bzImage(append(zstded(want), size...)), "xz": bzImage(append(packed.Bytes(), size...)),
	} {
		if got, err := boot.KernelELF(data); err != nil || !bytes.Equal(got, want) || boot.KernelRelease(got) != "6.1.0-test" {
			t.Errorf("%s: %q, %v", name, got, err)
		}
	}
	for text, data := range map[string][]byte{"neither": []byte("text"), "cut short": bzImage(gzipped(want))[:1030], "x86-64": bzImage(gzipped([]byte("no kernel")))} {
		_, err := boot.KernelELF(data)
		check.WantError(t, err, nil, text)
	}
}

func FuzzKernelELF(f *testing.F) {
	f.Add(bzImage(gzipped(elfWith("kernel"))))
	f.Fuzz(func(t *testing.T, data []byte) {
		if got, err := boot.KernelELF(data); err == nil && !bytes.HasPrefix(got, []byte(elf.ELFMAG)) {
			t.Fatal("accepted what is not ELF")
		}
	})
}

// cpioNames walks an archive by its own sizes, as the kernel does.
func cpioNames(t *testing.T, path string) (names []string) {
	data, err := os.ReadFile(path)
	must.Do(t, err)
	for at := 0; at < len(data); {
		if string(data[at:at+6]) != "070701" {
			t.Fatalf("no header at %d", at)
		}
		size, _ := strconv.ParseInt(string(data[at+54:at+62]), 16, 32)
		nameSize, _ := strconv.ParseInt(string(data[at+94:at+102]), 16, 32)
		names = append(names, string(data[at+110:at+109+int(nameSize)]))
		at = ((at+110+int(nameSize)+3)&^3 + int(size) + 3) &^ 3
	}
	return names
}

func TestBoot(t *testing.T) {
	s, agent, custom := newStore(t), filepath.Join(t.TempDir(), "agent"), filepath.Join(t.TempDir(), "bzImage")
	must.Do(t, os.WriteFile(agent, elfWith("one"), 0o700))
	must.Do(t, os.WriteFile(custom, bzImage(gzipped(elfWith("Linux version 6.1.0-test "))), 0o600))
	_, err := s.Boot(agent, "")
	check.WantError(t, err, ErrNotFound, "glovebox setup")
	_, err = s.Boot(agent+"-missing", custom)
	check.WantError(t, err, nil, "make build")
	_, err = s.Boot(custom, custom)
	check.WantError(t, err, nil, "not a static x86-64 program")

	first, err := s.Boot(agent, custom)
	must.Do(t, err)
	if got := cpioNames(t, first.Initramfs); first.KernelRelease != "6.1.0-test" || fmt.Sprint(got) != "[dev dev/console dev/null init modules TRAILER!!!]" {
		t.Errorf("got %+v with %q", first, got)
	}
	for content, same := range map[string]bool{"one": true, "other": false} {
		must.Do(t, os.WriteFile(agent, elfWith(content), 0o700))
		if got, err := s.Boot(agent, custom); err != nil || (got == first) != same {
			t.Errorf("agent %q gave %+v, %v", content, got, err)
		}
	}
}

func TestBootFilesThatNoOneUsesAreCollected(t *testing.T) {
	s, dir := newStore(t), t.TempDir()
	bootOf := func(agent, kernel string) Boot {
		for _, name := range []string{agent, kernel} {
			if path := filepath.Join(dir, name); !exists(path) {
				must.Do(t, os.WriteFile(path, elfWith("Linux version 6.1.0-"+name+" "), 0o700))
			}
		}
		return must.Get(s.Boot(filepath.Join(dir, agent), filepath.Join(dir, kernel)))(t)
	}
	passTime := func(d time.Duration) {
		for _, index := range must.Get(filepath.Glob(s.path("boot", "*.json")))(t) {
			must.Do(t, os.Chtimes(index, time.Time{}, must.Get(os.Stat(index))(t).ModTime().Add(-d)))
		}
	}
	old, kept := bootOf("old", "old-kernel"), bootOf("kept", "kernel")
	bootOf("kept", "old-kernel")
	passTime(bootRetention - time.Hour)
	if bootOf("kept", "kernel"); !exists(old.Initramfs) {
		t.Error("an initramfs went within its retention")
	}
	passTime(2 * time.Hour)
	bootOf("new", "kernel")
	left := must.Get(os.ReadDir(s.path("boot")))(t)
	if exists(old.Initramfs) || exists(old.Kernel) || !exists(kept.Initramfs) || !exists(kept.Kernel) || len(left) != 5 {
		t.Errorf("the boot files are %v", left)
	}
	if bootOf("old", "old-kernel") != old || !exists(old.Initramfs) {
		t.Error("what was collected was not built again")
	}
}

func TestDebianKernel(t *testing.T) {
	assets, k := testAssets(t)
	modules, err := boot.LoadModules(k.ModulesDir, "kvm-amd", "ext4", "kvm")
	must.Do(t, err)
	index := func(name string) int {
		return slices.IndexFunc(modules, func(m boot.Module) bool { return m.Name == name })
	}
	if index("kvm") < 0 || index("kvm_amd") != len(modules)-1 || index("ext4") >= 0 || !bytes.HasPrefix(modules[0].Data, []byte(elf.ELFMAG)) {
		t.Errorf("kvm is at %d, kvm_amd at %d and ext4 at %d", index("kvm"), index("kvm_amd"), index("ext4"))
	}
	_, err = boot.LoadModules(k.ModulesDir, "nothing")
	check.WantError(t, err, ErrNotFound, "no module nothing")

	s, agent := newStore(t), filepath.Join(t.TempDir(), "agent")
	must.Do(t, s.create())
	must.Do(t, os.Symlink(assets.path("kernel.json"), s.path("kernel.json")))
	must.Do(t, os.Symlink(filepath.Dir(k.Path), s.path("kernels", k.digest)))
	must.Do(t, os.WriteFile(agent, elfWith("agent"), 0o700))
	b, err := s.Boot(agent, "")
	must.Do(t, err)
	names := strings.Join(cpioNames(t, b.Initramfs), " ")
	if before, after, _ := strings.Cut(names, "-vsock.ko"); !strings.Contains(after, "-vmw_vsock_virtio_transport.ko") || !strings.Contains(before, "-virtio_net.ko") {
		t.Errorf("the initramfs holds %s", names)
	}
}

func TestFormatDisk(t *testing.T) {
	s := newStore(t)
	path := filepath.Join(t.TempDir(), "disk")
	check.WantError(t, s.FormatDisk(path, 1<<20), ErrInvalid, "16 MiB")
	for _, size := range []int64{minDiskBytes, 10 << 30} {
		must.Do(t, s.FormatDisk(path, size))
		var st unix.Stat_t
		must.Do(t, unix.Stat(path, &st))
		t.Logf("%d bytes take %d", size, st.Blocks*512)
		if st.Size != size || st.Blocks*512 > 512<<10 || st.Mode&0o777 != 0o444 {
			t.Errorf("%d bytes take %d, with mode %o", st.Size, st.Blocks*512, st.Mode)
		}
		check.Command(t, "e2fsck", "-fn", path)
		dump := check.Command(t, "dumpe2fs", path)
		if !strings.Contains(dump, "has_journal") || strings.Count(dump, "ITABLE_ZEROED") != strings.Count(dump, "\nGroup ")-strings.Count(dump, "\nGroup descriptor") {
			t.Errorf("no journal, or work is left for the guest:\n%.3000s", dump)
		}
	}
}
