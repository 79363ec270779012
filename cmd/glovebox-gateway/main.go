// Command glovebox-gateway is one VM's gateway. The engine starts it, confined,
// at the guest's first packet.
package main

import (
	"fmt"
	"net"
	"os"
	"os/signal"
	"syscall"

	"github.com/hashicorp/go-hclog"

	"glovebox/jailer/confine"
	"glovebox/network/gateway/process"
	"glovebox/network/netns"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "glovebox-gateway:", err)
		os.Exit(1)
	}
}

// run is handed the socket that engines connect to, and then the guest's.
func run() error {
	files, err := confine.Enter(1+len(netns.Sockets{}), confine.NetworkCalls...)
	if err != nil {
		return err
	}
	// Standard error is a pipe to the engine that started this process.
	signal.Ignore(syscall.SIGPIPE)
	control, err := net.FileListener(files[0])
	if err != nil {
		return err
	}
	files[0].Close()
	listeners, err := netns.Sockets(files[1:]).Listeners()
	if err != nil {
		return err
	}
	return process.Run(control.(*net.UnixListener), listeners, hclog.New(&hclog.LoggerOptions{DisableTime: true}))
}
