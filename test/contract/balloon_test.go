package contract

import (
	"os"
	"syscall"
	"testing"
)

func allocated(t *testing.T, path string) int64 {
	t.Helper()
	return must(os.Stat(path))(t).Sys().(*syscall.Stat_t).Blocks * 512
}

func TestFreedMemoryAndDiskGoBack(t *testing.T) {
	if os.Getenv("GLOVEBOX_TEST_LAB") != "" {
		skipUnlessLong(t, "fills memory for minutes")
	}
	s := setUp(t)
	// Linux reports nothing while less than 64 MiB is free, so this guest is larger.
	start := func(from saved) *machine {
		spec := s.spec(t, from)
		spec.MemoryBytes, spec.Template = 512<<20, from.dir == ""
		return s.start(t, spec)
	}
	m := start(s.save(t, start(saved{}), s.newPath()))
	held := func() int { return m.counter(t, "status", "RssAnon") >> 10 }
	m.expect(t, "mkdir /run/fill; mount -t tmpfs -o size=90% fill /run/fill; cd /run/fill; yes | head -c 8M >file; fallocate -l 300M file", "")
	s.saveAs(t, m, false)
	full := held()
	m.expect(t, "rm /run/fill/file", "")
	eventually(t, "most of the memory is back", func() bool { return held() < full-200 })
	t.Logf("the VMM held %d MiB, and then %d MiB", full, held())

	// The pages that were given back take new content, zeros too.
	const digest = "cksum /run/fill/file"
	want := m.output(t, "(yes again | head -c 4M; head -c 4M /dev/zero) >/run/fill/file; "+digest)
	start(s.saveAs(t, m, false)).expect(t, digest, want)

	// Firecracker's drives have no discard.
	if s.vmm.Info().Emulated {
		m.expect(t, "dd if=/dev/zero of=/workspace/file bs=1M count=16 status=none; sync", "")
		full := allocated(t, m.spec.Disk)
		m.expect(t, "rm /workspace/file; sync", "")
		eventually(t, "the disk has shrunk", func() bool { return allocated(t, m.spec.Disk) < full-12<<20 })
	}
}
