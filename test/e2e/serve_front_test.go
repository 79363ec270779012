package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"google.golang.org/grpc/codes"

	"glovebox/internal/must"
	v1 "glovebox/proto/glovebox/v1"
)

// holders returns the processes among pids that have a listening TCP socket.
func holders(t *testing.T, pids ...int) (found []int) {
	for _, pid := range pids {
		table := string(must.Get(os.ReadFile(fmt.Sprintf("/proc/%d/net/tcp", pid)))(t))
		fds, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
		for line := range strings.Lines(table) {
			const state, inode, listening = 3, 9, "0A"
			if row := strings.Fields(line); row[state] == listening && slices.ContainsFunc(fds, func(fd string) bool {
				target, _ := os.Readlink(fd)
				return target == "socket:["+row[inode]+"]"
			}) {
				found = append(found, pid)
				break
			}
		}
	}
	return found
}

func TestServeLeavesItsPortsToAConfinedFront(t *testing.T) {
	t.Parallel()
	s := newServed(t)
	key := s.as(s.key())
	server := v1.NewServerServiceClient(s.h.DialGRPC(servedAPI))
	answers := func() bool {
		_, err := server.GetServer(key, &v1.GetServerRequest{})
		return err == nil
	}
	confined := func() int {
		s.h.Eventually("an answer", answers)
		fronts := s.h.Fronts()
		if got := holders(t, append(fronts, s.Cmd.Process.Pid)...); len(fronts) != 1 || !slices.Equal(got, fronts) {
			t.Fatalf("the fronts are %v, and %v listen", fronts, got)
		}
		proc := fmt.Sprint("/proc/", fronts[0])
		status := must.Get(os.ReadFile(proc + "/status"))(t)
		for _, line := range []string{`Uid:(\t19\d{8}){4}`, `CapBnd:\t0+`, "NoNewPrivs:\t1", "Seccomp:\t2"} {
			if !regexp.MustCompile("(?m)^" + line + "$").Match(status) {
				t.Errorf("its status has no line %q", line)
			}
		}
		if limits := must.Get(os.ReadFile(proc + "/limits"))(t); !regexp.MustCompile(`Max data size +\d+ +\d+`).Match(limits) {
			t.Errorf("its memory has no limit:\n%s", limits)
		}
		if files := must.Get(os.ReadDir(proc + "/root"))(t); len(files) > 0 {
			t.Errorf("its root holds %v", files)
		}
		return fronts[0]
	}
	first := confined()
	s.must(syscall.Kill(first, syscall.SIGKILL))
	s.h.Eventually("its end", func() bool { return !slices.Contains(s.h.Fronts(), first) })
	confined()

	_, err := server.GetServer(s.as("e2b_0123"), &v1.GetServerRequest{})
	s.wantCode("a wrong key", err, codes.Unauthenticated)
	s.h.Eventually("the refusal in the log", func() bool { return strings.Contains(s.Stderr(), "a key was refused: from=127.0.0.1") })

	s.must(s.Cmd.Process.Kill())
	s.h.Eventually("the front to end with its engine", func() bool { return len(s.h.Fronts()) == 0 })
}

func TestAFrontThatRunsOutOfMemoryDiesAlone(t *testing.T) {
	if os.Getenv("GLOVEBOX_TEST_LONG") != "1" {
		t.Skip("this takes an eighth of the host's memory: set GLOVEBOX_TEST_LONG=1")
	}
	const mcp, body, connections = "127.0.0.1:7072", 3 << 20, 4000
	s := newServed(t, "--mcp-listen", mcp)
	first := s.h.Fronts()[0]
	var host syscall.Sysinfo_t
	if s.must(syscall.Sysinfo(&host)); host.Totalram/8 > body*connections {
		t.Skip("this host's limit is more than one port's connections can fill")
	}
	// The front holds each request, whose last byte never comes. No tenant has room for enough of them.
	var key string
	var request []byte
	for i := range connections {
		if i%80 == 0 {
			tenant := fmt.Sprint("tenant", i)
			s.h.MustRun("tenant", "create", tenant)
			key = strings.TrimSpace(s.h.MustRun("key", "create", "--tenant", tenant))
			request = fmt.Appendf(nil, "POST /mcp HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer %s\r\nContent-Length: %d\r\n\r\n%s", key, body, strings.Repeat(" ", body-1))
		}
		conn, err := s.h.Net.DialHost(s.h.Context(), "tcp", mcp)
		if err == nil {
			defer conn.Close()
			_, err = conn.Write(request)
		}
		if err != nil {
			break
		}
	}
	s.h.Eventually("its end", func() bool { return !slices.Contains(s.h.Fronts(), first) })
	must.Get(v1.NewServerServiceClient(s.h.DialGRPC(servedAPI)).GetServer(s.as(key), &v1.GetServerRequest{}))(t)
	if !regexp.MustCompile("out of memory|cannot allocate memory").MatchString(s.Stderr()) {
		t.Error("the log does not say why it ended")
	}
}
