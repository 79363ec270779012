package confine

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"glovebox/internal/must"
	"glovebox/jailer"
)

func outcomes(t *testing.T, output io.Reader) (all map[string]string) {
	t.Helper()
	must.Do(t, json.NewDecoder(output).Decode(&all))
	return all
}

func TestConfinedProgramReachesNothing(t *testing.T) {
	must.BeRoot(t)
	dir := must.Get(os.MkdirTemp("", "confine"))(t)
	defer os.RemoveAll(dir)
	probe, file := filepath.Join(dir, "probe"), filepath.Join(dir, "file")
	build := exec.Command("go", "build", "-buildvcs=false", "-o", probe, "./testdata/probe")
	build.Env, build.Stderr = append(os.Environ(), "CGO_ENABLED=0"), os.Stderr
	must.Do(t, build.Run())
	must.Do(t, os.WriteFile(file, nil, 0o644))
	must.Do(t, os.Chmod(dir, 0o755))
	must.Do(t, os.Chmod(probe, 0o700))
	if _, err := Open(probe); err == nil || !strings.Contains(err.Error(), "chmod") {
		t.Errorf("opening a private program gave %v", err)
	}
	must.Do(t, os.Chmod(probe, 0o755))
	program := must.Get(Open(probe))(t)
	defer program.Close()

	target := exec.Command("sleep", "600")
	must.Do(t, target.Start())
	defer func() { _, _ = target.Process.Kill(), target.Wait() }()
	abstract := must.Get(net.Listen("unix", "@"+dir))(t)
	defer abstract.Close()
	tcp := must.Get(net.Listen("tcp", "127.0.0.1:0"))(t)
	defer tcp.Close()
	udp := must.Get(net.ListenPacket("udp", "127.0.0.1:0"))(t)
	defer udp.Close()
	env := []string{
		"FILE=" + file, "PROGRAM=" + probe, fmt.Sprint("PID=", target.Process.Pid),
		"unix=@" + dir, "tcp=" + tcp.Addr().String(), "udp=" + udp.LocalAddr().String(),
	}

	control := exec.Command(probe)
	control.Env = env
	output := must.Get(control.Output())(t)
	for attempt, failure := range outcomes(t, strings.NewReader(string(output))) {
		if failure != "" {
			t.Errorf("the control could not %s: %s", attempt, failure)
		}
	}

	host, spec := jailer.Host{JailDir: filepath.Join(dir, "jails")}, jailer.Spec{ID: filepath.Base(dir)}
	sidecar := must.Get(jailer.OpenSidecar(host, spec, 64<<20, 1))(t)
	defer func() { must.Do(t, jailer.Destroy(context.Background(), host, spec)) }()
	start := func(env ...string) map[string]string {
		must.Do(t, sidecar.Cgroup.Kill(t.Context()))
		output, outputEnd, err := os.Pipe()
		must.Do(t, err)
		defer output.Close()
		holdEnd, hold, err := os.Pipe()
		must.Do(t, err)
		t.Cleanup(func() { hold.Close() })
		must.Get(Start(Command{Program: program, Env: env, UID: sidecar.UID, Cgroup: sidecar.Cgroup, Output: outputEnd, Files: []*os.File{holdEnd}}))(t)
		outputEnd.Close()
		holdEnd.Close()
		return outcomes(t, output)
	}

	unfiltered := start(env...)
	for attempt, want := range map[string]string{
		"open a file": "no such file", "start a program": "no such file", "signal a process": "no such process", "trace a process": "no such process",
	} {
		if !strings.Contains(unfiltered[attempt], want) {
			t.Errorf("before its filter, the attempt to %s gave %q, want %q", attempt, unfiltered[attempt], want)
		}
	}
	// An upgrade replaces the file.
	must.Do(t, os.Remove(probe))
	for attempt, failure := range start(append(env, "FILTER=1")...) {
		if refused := strings.Contains(failure, "operation not permitted"); refused == (attempt == "dial TCP") || !refused && failure != "" {
			t.Errorf("the attempt to %s gave %q", attempt, failure)
		}
	}

	procs := must.Get(os.ReadFile(filepath.Join(sidecar.Cgroup.Bases["pids"], sidecar.Cgroup.Path, "cgroup.procs")))(t)
	proc := filepath.Join("/proc", strings.TrimSpace(string(procs)))
	if entries, err := os.ReadDir(proc + "/root"); len(entries) > 0 || err != nil {
		t.Errorf("its root holds %v: %v", entries, err)
	}
	threads, _ := filepath.Glob(proc + "/task/*/status")
	if len(threads) < 2 {
		t.Fatalf("its threads are %v", threads)
	}
	for _, thread := range threads {
		status := must.Get(os.ReadFile(thread))(t)
		ids := strings.Repeat(fmt.Sprint("\t", sidecar.UID), 4)
		for _, line := range []string{"Uid:" + ids, "Gid:" + ids, `Groups:\s*`, `CapInh:\t0+`, `CapPrm:\t0+`, `CapBnd:\t0+`, `CapAmb:\t0+`, "NoNewPrivs:\t1", "Seccomp:\t2"} {
			if !regexp.MustCompile("(?m)^" + line + "$").Match(status) {
				t.Errorf("%s has no line %q", thread, line)
			}
		}
	}
}
