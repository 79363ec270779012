package must

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// ConfinedChild returns the /proc directory of this process's one child, which
// must have a uid of its own, no privileges, a seccomp filter and no network.
func ConfinedChild(t testing.TB) string {
	t.Helper()
	lists, _ := filepath.Glob("/proc/self/task/*/children")
	var pids []string
	for _, list := range lists {
		data, _ := os.ReadFile(list)
		pids = append(pids, strings.Fields(string(data))...)
	}
	if len(pids) != 1 {
		t.Fatalf("the children are %q", pids)
	}
	proc := "/proc/" + pids[0]
	status := Get(os.ReadFile(proc + "/status"))(t)
	for _, line := range []string{`Uid:(\t19\d{8}){4}`, `Gid:(\t19\d{8}){4}`, `Groups:\s*`, `CapPrm:\t0+`, "NoNewPrivs:\t1", "Seccomp:\t2"} {
		if !regexp.MustCompile("(?m)^" + line + "$").Match(status) {
			t.Errorf("its status has no line %q:\n%s", line, status)
		}
	}
	if Get(os.Readlink(proc+"/ns/net"))(t) == Get(os.Readlink("/proc/self/ns/net"))(t) {
		t.Error("it has the host's network")
	}
	return proc
}
