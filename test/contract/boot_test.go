package contract

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"glovebox/jailer"
	"glovebox/network/netns"
)

// template is made by the first test that needs it. Tests here do not run in parallel.
var template saved

func (s *suite) template(t *testing.T) saved {
	t.Helper()
	if template.dir == "" && !t.Run("template", func(t *testing.T) { s.bootTemplate(t) }) {
		t.FailNow()
	}
	return template
}

func (s *suite) bootTemplate(t *testing.T) *machine {
	t.Helper()
	spec := s.spec(t, saved{})
	spec.Template = true
	m := s.start(t, spec)
	m.expect(t, "echo template >/run/origin", "")
	template = s.save(t, m, filepath.Join(s.dir, spec.ID+".template"))
	return m
}

func TestBoot(t *testing.T) {
	s := setUp(t)
	info := s.vmm.Info()
	t.Logf("%s %s, verified release: %t", info.Name, info.Version, info.Verified)
	m := s.bootTemplate(t)
	m.resume(t)
	s.checkConfinement(t, m)
	m.expect(t, "cd /sys; cat /proc/sys/kernel/osrelease block/vda/ro block/vdb/ro class/net/eth0/address",
		s.boot.KernelRelease+"\n1\n0\n06:00:c6:13:ff:02")
	// A command has Linux's usual timer slack, and the agent its own.
	m.expect(t, "cat /proc/self/timerslack_ns /proc/1/timerslack_ns", "50000\n4000000")

	// The source of a template goes its own way.
	m.expect(t, "echo source >/run/origin", "")
	s.start(t, s.spec(t, template)).expect(t, "cat /run/origin", "template")
}

func TestTrafficArrivesOnTheTAP(t *testing.T) {
	s := setUp(t)
	m := s.start(t, s.spec(t, s.template(t)))
	ns := must(netns.Open(m.NetNSPath()))(t)
	defer ns.Close()
	listeners := must(ns.Listen())(t)
	defer listeners.Close()
	m.expect(t, `bash -c 'echo hello >/dev/tcp/198.18.0.7/80'`, "")
	check(t, listeners.TCP.SetDeadline(time.Now().Add(stepTimeout)))
	conn := must(listeners.TCP.Accept())(t)
	defer conn.Close()
	if got := must(io.ReadAll(conn))(t); string(got) != "hello\n" {
		t.Errorf("read %q", got)
	}
}

func TestFailedStartLeavesNothing(t *testing.T) {
	s := setUp(t)
	notAKernel := filepath.Join(s.dir, "not-a-kernel")
	check(t, os.WriteFile(notAKernel, []byte("text"), 0o600))
	for _, c := range []struct {
		name, want string
		spoil      func(*jailer.Spec)
	}{
		{"no image", "no such file", func(spec *jailer.Spec) { spec.Root += ".missing" }},
		{"no namespace", "network namespace", func(spec *jailer.Spec) { spec.NetNS = os.DevNull }},
		{"not a kernel", "kernel", func(spec *jailer.Spec) { spec.Kernel = notAKernel }},
		{"no CPU", "vCPUs", func(spec *jailer.Spec) { spec.VCPUs = 0 }},
	} {
		t.Run(c.name, func(t *testing.T) {
			spec := s.spec(t, saved{})
			c.spoil(&spec)
			_, err := s.vmm.Start(bounded(t), spec)
			if err == nil || !strings.Contains(strings.ToLower(err.Error()), strings.ToLower(c.want)) || errors.Is(err, jailer.ErrBadSnapshot) {
				t.Errorf("got %v, want %q in it", err, c.want)
			}
			if left := s.leftovers(spec); len(left) > 0 {
				t.Errorf("left %q", left)
			}
		})
	}
}

func TestCancelledStartLeavesNothing(t *testing.T) {
	s := setUp(t)
	from := s.template(t)
	// Doubling the time interrupts a start at ever later steps, until one finishes.
	for wait := time.Millisecond; ; wait *= 2 {
		spec := s.spec(t, from)
		ctx, cancel := context.WithTimeout(t.Context(), wait)
		vm, err := s.vmm.Start(ctx, spec)
		cancel()
		if err == nil {
			s.connect(t, spec, vm)
			return
		}
		if left := s.leftovers(spec); !errors.Is(err, context.DeadlineExceeded) || len(left) > 0 || wait > stepTimeout {
			t.Fatalf("after %v: got %v, and left %q", wait, err, left)
		}
	}
}

func TestBareRestore(t *testing.T) {
	s := setUp(t)
	spec := s.spec(t, s.template(t))
	m := s.connect(t, spec, must(jailer.StartBare(bounded(t), s.vmm, spec))(t))
	m.expect(t, "true", "")
	if cgroups := cgroupsOf(t, m.PID()); strings.Contains(cgroups, spec.ID) {
		t.Errorf("a bare VM has cgroups:\n%s", cgroups)
	}
	check(t, m.Close())
	m.expectDeath(t, "killed")
}
