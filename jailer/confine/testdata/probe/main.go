// Command probe tries what a confined program must not be able to do, on what
// the test made for it, and prints each outcome.
package main

import (
	"encoding/json"
	"io"
	"net"
	"os"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"glovebox/jailer/confine"
)

func main() {
	if len(os.Args) > 1 {
		return // as the program that is started
	}
	hold := os.Stdin
	if os.Getenv("FILTER") != "" {
		files, err := confine.Enter(1, confine.NetworkCalls...)
		if err != nil {
			panic(err)
		}
		hold = files[0]
	} else if os.Getpid() == 1 {
		hold = os.NewFile(4, "inherited")
	}
	pid, _ := strconv.Atoi(os.Getenv("PID"))
	dial := func(network string) error {
		_, err := net.Dial(network, os.Getenv(network))
		return err
	}
	_, open := os.ReadFile(os.Getenv("FILE"))
	_, start := syscall.ForkExec(os.Getenv("PROGRAM"), []string{"probe", "started"}, nil)
	outcomes := map[string]string{}
	for name, err := range map[string]error{
		"open a file":              open,
		"start a program":          start,
		"signal a process":         unix.Kill(pid, unix.SIGCONT),
		"trace a process":          unix.PtraceSeize(pid),
		"reach an abstract socket": dial("unix"),
		"send UDP":                 dial("udp"),
		"dial TCP":                 dial("tcp"),
	} {
		if outcomes[name] = ""; err != nil {
			outcomes[name] = err.Error()
		}
	}
	_ = json.NewEncoder(os.Stdout).Encode(outcomes)
	_, _ = io.Copy(io.Discard, hold)
}
