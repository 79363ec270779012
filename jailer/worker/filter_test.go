package worker

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"glovebox/internal/must"
)

func TestTheFilter(t *testing.T) {
	attempts := func() string {
		_, inet := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0)
		_, local := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM, 0)
		plain, nested := exec.Command("true"), exec.Command("true")
		nested.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWUSER}
		return fmt.Sprint(inet == nil, local == nil, plain.Run() == nil, nested.Run() == nil, unix.Unshare(0) == nil)
	}
	if os.Getenv("FILTERED") != "" {
		runtime.LockOSThread()
		must.Do(t, filterSyscalls())
		fmt.Println(attempts())
		return
	}
	if got := attempts(); got != "true true true true true" {
		t.Skipf("without the filter, this machine allows only %s", got)
	}
	child := exec.Command(os.Args[0], "-test.run=^TestTheFilter$")
	child.Env = append(os.Environ(), "FILTERED=1")
	if got := string(must.Get(child.Output())(t)); !strings.HasPrefix(got, "false true true false false\n") {
		t.Errorf("got %s", got)
	}
}
