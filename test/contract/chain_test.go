package contract

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"glovebox/jailer"
	"glovebox/network/netns"
	"glovebox/test/harness"
)

// linkedCopy returns a snapshot that is made of hard links to another's files.
func (s *suite) linkedCopy(t *testing.T, from saved) saved {
	t.Helper()
	to := saved{s.newPath(), from.disk}
	check(t, os.Mkdir(to.dir, 0o700))
	for _, file := range must(os.ReadDir(from.dir))(t) {
		check(t, os.Link(filepath.Join(from.dir, file.Name()), filepath.Join(to.dir, file.Name())))
	}
	return to
}

// counter reads a number from a file of the VMM's process, such as "io".
func (m *machine) counter(t *testing.T, file, name string) int {
	t.Helper()
	_, rest, _ := strings.Cut(readText(t, fmt.Sprintf("/proc/%d/%s", m.PID(), file)), "\n"+name+":")
	return must(strconv.Atoi(strings.Fields(rest)[0]))(t)
}

// saveAs also checks whether Firecracker wrote all memory, and lets the VM run on.
func (s *suite) saveAs(t *testing.T, m *machine, full bool) saved {
	t.Helper()
	before := m.counter(t, "io", "wchar")
	to := s.save(t, m, s.newPath())
	if written := m.counter(t, "io", "wchar") - before; !s.vmm.Info().Emulated && full != (written >= int(m.spec.MemoryBytes)) {
		t.Errorf("the VMM wrote %d bytes, and the snapshot should be full: %t", written, full)
	}
	m.resume(t)
	return to
}

func (s *suite) reattach(t *testing.T, m *machine) *machine {
	t.Helper()
	m.agent.Close()
	check(t, m.Close())
	return s.connect(t, m.spec, must(s.vmm.Attach(bounded(t), m.spec))(t))
}

const (
	// The file's pages stay where they are in memory, since each step writes it in place.
	overwrite = "dd of=/run/pages bs=4k conv=notrunc status=none "
	digest    = "cksum /run/pages"
	// The drive writes into the file's pages, and the CPU does not.
	readDrive = `python3 -ISc 'import mmap, os
os.readv(os.open("/dev/vda", os.O_DIRECT), [mmap.mmap(os.open("/run/pages", os.O_RDWR), 64 << 12)])'`
)

func TestEachSnapshotHasItsOwnMemory(t *testing.T) {
	s := setUp(t)
	origin := s.linkedCopy(t, s.template(t))
	m := s.start(t, s.spec(t, origin))
	check(t, os.RemoveAll(origin.dir))
	type moment struct {
		saved
		name, script, want string
	}
	var moments []moment
	step := func(name, script string, full bool) {
		t.Helper()
		want := m.output(t, script+"; "+digest)
		moments = append(moments, moment{s.saveAs(t, m, full), name, digest, want})
	}

	// The guest has given its network device the buffers before this snapshot, and
	// has not read them by the next.
	ns := must(netns.Open(m.NetNSPath()))(t)
	defer ns.Close()
	listeners := must(ns.Listen())(t)
	defer listeners.Close()
	m.expect(t, "mkfifo /run/go /run/received", "")
	m.begin(t, `exec bash -c 'exec 3</dev/tcp/198.18.0.7/80; read </run/go; head -n 1 <&3 >/run/received'`)
	check(t, listeners.TCP.SetDeadline(time.Now().Add(stepTimeout)))
	conn := must(listeners.TCP.Accept())(t)
	defer conn.Close()
	step("the first", overwrite+"if=/dev/urandom count=256", false)
	if manifest := readText(t, moments[0].dir+"/manifest.json"); !s.vmm.Info().Emulated && strings.Count(manifest, ",") < 100 {
		t.Errorf("a restore would not know what to read ahead: %s", manifest)
	}
	sent := strings.Repeat(rand.Text(), 400)
	must(fmt.Fprintln(conn, sent))(t)
	m.expect(t, fmt.Sprintf("until grep -q ':%08X ' /proc/net/tcp; do sleep 0.1; done", len(sent)+1), "")

	m = s.reattach(t, m)
	step("zeros, and what devices wrote", overwrite+"if=/dev/zero seek=101 count=7; "+readDrive, false)
	moments[1].script += "; echo >/run/go; cat /run/received"
	moments[1].want += "\n" + sent

	// This one fails after the VMM has handed over the changes.
	m.expect(t, overwrite+"if=/dev/urandom seek=200 count=3", "")
	blocked := t.TempDir()
	check(t, os.WriteFile(filepath.Join(blocked, "state"), nil, 0o600))
	m.agent.Reset()
	if check(t, m.Pause(bounded(t))); m.Snapshot(bounded(t), blocked) == nil {
		t.Fatal("a snapshot replaced a file")
	}
	m.resume(t)
	check(t, os.RemoveAll(s.saveAs(t, m, true).dir))
	step("after a failure and a deletion", overwrite+"if=/dev/zero seek=50 count=1", false)
	check(t, jailer.Destroy(bounded(t), s.host, m.spec))

	for _, i := range []int{1, 0, 2} {
		at := moments[i]
		t.Run(at.name, func(t *testing.T) {
			from := s.linkedCopy(t, at.saved)
			check(t, os.RemoveAll(at.dir))
			// With another time, a file is read in full, and must have the sum that was carried on.
			for _, file := range must(filepath.Glob(from.dir + "/*"))(t) {
				check(t, os.Chtimes(file, time.Time{}, time.Now()))
			}
			s.start(t, s.spec(t, from)).expect(t, at.script, at.want)
		})
	}
}

func TestFullSnapshotsWhereDiffsCannotBeUsed(t *testing.T) {
	skipUnlessLong(t, "takes three full snapshots")
	s := setUp(t)
	if s.vmm.Info().Emulated {
		t.Skip("only Firecracker takes diffs")
	}
	from := s.template(t)
	t.Run("a VM that started without them", func(t *testing.T) {
		without := s.with(t, func(s *suite) { s.host.FullSnapshots = true })
		m := s.reattach(t, without.start(t, s.spec(t, from)))
		s.saveAs(t, m, true)
		s.saveAs(t, m, true)
	})
	t.Run("a file system that fills holes", func(t *testing.T) {
		huge := s.on(t, smallFileSystem(t, "2g,huge=always"))
		m := huge.start(t, huge.spec(t, from))
		want := m.output(t, overwrite+"if=/dev/urandom count=256; "+digest)
		huge.start(t, huge.spec(t, huge.saveAs(t, m, true))).expect(t, digest, want)
	})
}

func TestRoomOfManySmallSnapshots(t *testing.T) {
	skipUnlessLong(t, "takes 100 snapshots")
	from, disk := setUp(t).template(t), harness.NewXFS(t, 8<<30)
	s := setUp(t).on(t, disk.Dir)
	m := s.start(t, s.spec(t, from))
	// Memory that the VM has of its own must not be stored with each snapshot.
	m.expect(t, "head -c 30M /dev/urandom >/dev/shm/own", "")
	before := disk.Free()
	var last saved
	for i := range 100 {
		m.expect(t, fmt.Sprintf("echo %d >/run/step", i), "")
		last = s.saveAs(t, m, false)
	}
	// With the template's memory, they fit in two full ones. Firecracker's are made
	// of whole blocks, and each must be well under what the VM has of its own.
	each, limit := (before-disk.Free())/100, (2*guestMemory-allocated(t, from.dir+"/memory"))/100
	if !s.vmm.Info().Emulated {
		limit = 15 << 20
	}
	if t.Logf("each snapshot takes %d KiB", each>>10); each >= limit {
		t.Errorf("the limit is %d KiB", limit>>10)
	}
	s.start(t, s.spec(t, last)).expect(t, "cat /run/step", "99")
}
