package contract

import (
	"context"
	"crypto/rand"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/types/known/timestamppb"

	"glovebox/daemon/guest"
	"glovebox/internal/sparse"
	"glovebox/jailer"
	"glovebox/network/netns"
	guestv1 "glovebox/proto/glovebox/guest/v1"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	guestMemory = 192 << 20
	// stepTimeout bounds each wait for an event, on a loaded machine or in the lab.
	stepTimeout = 4 * time.Minute
)

func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), stepTimeout)
	t.Cleanup(cancel)
	return ctx
}

// saved is a snapshot and the disk that goes with it. With no directory, it is a boot.
type saved struct{ dir, disk string }

// spec prepares a VM's uid, disk and network. When the test ends the VM is
// destroyed, and must have left nothing.
func (s *suite) spec(t *testing.T, from saved) jailer.Spec {
	t.Helper()
	uid, release, err := jailer.AllocateUID()
	check(t, err)
	spec := jailer.Spec{
		ID: "vm_" + strings.ToLower(rand.Text()), UID: uid, VCPUs: 1, MemoryBytes: guestMemory,
		Root: s.root, Snapshot: from.dir, Throwaway: true,
	}
	if from.dir == "" {
		spec.Kernel, spec.Initramfs, spec.KernelArgs = s.boot.Kernel, s.boot.Initramfs, []string{"glovebox.root=ro"}
		from.disk = s.emptyDisk
	}
	spec.Disk = filepath.Join(s.dir, spec.ID+".disk")
	check(t, sparse.Copy(spec.Disk, from.disk))
	ns := must(netns.Create(bounded(t), spec.ID, uid))(t)
	spec.NetNS = ns.Path()
	t.Cleanup(func() {
		if err := jailer.Destroy(context.Background(), s.host, spec); err != nil {
			t.Error(err)
		}
		release()
		ns.Close()
		if left := s.leftovers(spec); len(left) > 0 {
			t.Errorf("Destroy left %q", left)
		}
		if info, err := os.Stat(spec.Disk); err != nil || owner(info) != 0 {
			t.Errorf("after Destroy the disk is not there, or is not root's: %v", err)
		}
		os.Remove(spec.Disk)
	})
	return spec
}

// leftovers lists what the host has of a VM, without asking the jailer.
func (s *suite) leftovers(spec jailer.Spec) (left []string) {
	if _, err := os.Lstat(filepath.Join(s.host.JailDir, spec.ID)); err == nil {
		left = append(left, "the jail")
	}
	_ = filepath.WalkDir("/sys/fs/cgroup", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && strings.Contains(entry.Name(), spec.ID) {
			left = append(left, path)
		}
		return nil
	})
	if mounts, _ := os.ReadFile("/proc/self/mountinfo"); strings.Contains(string(mounts), spec.ID) {
		left = append(left, "a mount")
	}
	processes, _ := filepath.Glob("/proc/[0-9]*")
	for _, process := range processes {
		if info, err := os.Stat(process); err == nil && owner(info) == spec.UID {
			// A zombie holds nothing, and is for the host's init to collect.
			if status := readStatus(process); status["State"] != "" && !strings.HasPrefix(status["State"], "Z") {
				left = append(left, process)
			}
		}
	}
	return left
}

// machine is a VM whose agent has answered.
type machine struct {
	jailer.VM
	spec  jailer.Spec
	agent *guest.Client
}

func (s *suite) start(t *testing.T, spec jailer.Spec) *machine {
	t.Helper()
	return s.connect(t, spec, must(s.vmm.Start(bounded(t), spec))(t))
}

func (s *suite) connect(t *testing.T, spec jailer.Spec, vm jailer.VM) *machine {
	t.Helper()
	m := &machine{VM: vm, spec: spec, agent: guest.Connect(vm.Dial, s.vmm.Info().Serial)}
	t.Cleanup(func() {
		if t.Failed() {
			console := vm.Console()
			t.Logf("the console of %s ends:\n%s", spec.ID, console[max(0, len(console)-4000):])
		}
		m.agent.Close()
		if err := vm.Close(); err != nil {
			t.Error(err)
		}
	})
	m.await(t)
	return m
}

func (m *machine) await(t *testing.T) {
	t.Helper()
	ctx, cancel := context.WithCancel(bounded(t))
	defer cancel()
	done := m.Done() // the test may replace the VM
	go func() {
		select {
		case <-done:
			cancel()
		case <-ctx.Done():
		}
	}()
	if err := m.agent.WaitReady(ctx); err != nil {
		t.Fatalf("the agent did not answer: %v (%s)", err, m.Cause())
	}
}

// begin starts a script as root.
func (m *machine) begin(t *testing.T, script string) v1.ProcessService_AttachProcessClient {
	t.Helper()
	must(m.agent.Control.Prepare(bounded(t), &guestv1.PrepareRequest{
		Entropy: []byte(rand.Text() + rand.Text()), Time: timestamppb.Now(), Hostname: "contract",
		Env: map[string]string{"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"},
	}))(t)
	return must(m.agent.Processes.AttachProcess(bounded(t), &v1.AttachProcessRequest{
		ProcessId: rand.Text(), Spec: &v1.ProcessSpec{Argv: []string{"/bin/sh", "-ec", script}, User: "root"},
	}))(t)
}

// output runs a script as root, which must succeed.
func (m *machine) output(t *testing.T, script string) string {
	t.Helper()
	var out []byte
	for stream := m.begin(t, script); ; {
		event := must(stream.Recv())(t)
		out = append(out, event.GetOutput().GetData()...)
		if exit := event.GetExit(); exit.GetCode() != 0 {
			t.Fatalf("%s\nexited with %d and printed %q", script, exit.Code, out)
		} else if exit != nil {
			return strings.TrimSpace(string(out))
		}
	}
}

func (m *machine) expect(t *testing.T, script, want string) {
	t.Helper()
	if got := m.output(t, script); got != want {
		t.Fatalf("%s\nprinted %q, want %q", script, got, want)
	}
}

// save leaves the VM paused.
func (s *suite) save(t *testing.T, m *machine, dir string) saved {
	t.Helper()
	m.agent.Reset()
	check(t, m.Pause(bounded(t)))
	check(t, m.Snapshot(bounded(t), dir))
	to := saved{dir, filepath.Join(s.dir, rand.Text()+".disk")}
	check(t, sparse.Copy(to.disk, m.spec.Disk))
	return to
}

func (m *machine) resume(t *testing.T) {
	t.Helper()
	check(t, m.Resume(bounded(t)))
	m.await(t)
}

func (m *machine) expectDeath(t *testing.T, cause string) {
	t.Helper()
	select {
	case <-m.Done():
	case <-bounded(t).Done():
		t.Fatal("the VM is still running")
	}
	if !strings.Contains(m.Cause(), cause) {
		t.Errorf("the cause is %q, want %q in it", m.Cause(), cause)
	}
}

// smallFileSystem returns a directory that is a tmpfs of its own.
func smallFileSystem(t *testing.T, size string) string {
	t.Helper()
	dir := t.TempDir()
	check(t, unix.Mount("tmpfs", dir, "tmpfs", 0, "size="+size))
	t.Cleanup(func() { check(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	return dir
}

// eventually waits for something that no event announces.
func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for ctx := bounded(t); !done(); time.Sleep(50 * time.Millisecond) {
		if ctx.Err() != nil {
			t.Fatal("timed out waiting until ", what)
		}
	}
}
