// Command glovebox-front serves a daemon's TCP ports. `glovebox serve` starts it, confined.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"runtime/debug"
	"strconv"
	"syscall"

	"github.com/hashicorp/go-hclog"

	"glovebox/daemon/front"
	"glovebox/daemon/front/link"
	"glovebox/jailer/confine"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "glovebox-front:", err)
		os.Exit(1)
	}
}

// limitMemory makes this process die alone, past an eighth of the host's memory or
// 1 GiB if that is more. Once confined it cannot raise the limit.
func limitMemory() error {
	var host syscall.Sysinfo_t
	var inherited syscall.Rlimit
	if err := errors.Join(syscall.Sysinfo(&host), syscall.Getrlimit(syscall.RLIMIT_DATA, &inherited)); err != nil {
		return err
	}
	limit := min(max(host.Totalram*uint64(host.Unit)/8, 1<<30), inherited.Cur)
	debug.SetMemoryLimit(int64(limit / 3 * 2))
	return syscall.Setrlimit(syscall.RLIMIT_DATA, &syscall.Rlimit{Cur: limit, Max: limit})
}

func run() error {
	if err := limitMemory(); err != nil {
		return fmt.Errorf("limit its memory: %w", err)
	}
	count, _ := strconv.Atoi(os.Getenv(link.FileCountVariable)) // without it, Enter refuses
	files, err := confine.Enter(count, confine.SocketCalls...)
	if err != nil {
		return err
	}
	// Only the engine stops this process, and standard error is a pipe to it.
	signal.Ignore(syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	var orders link.Orders
	in := json.NewDecoder(files[link.OrdersFile])
	public, publicErr := link.NewDialer(files[link.PublicFile])
	private, privateErr := link.NewDialer(files[link.PrivateFile])
	if err := errors.Join(in.Decode(&orders), publicErr, privateErr); err != nil {
		return err
	}
	f, err := front.New(front.Engine{Public: public.Dial, Private: private.Dial}, orders, hclog.New(&hclog.LoggerOptions{DisableTime: true}))
	if err != nil {
		return err
	}
	for i, port := range orders.Listeners {
		file := files[link.FirstListenerFile+i]
		l, err := net.FileListener(file)
		if err = errors.Join(err, file.Close()); err == nil {
			err = f.Serve(port, l)
		}
		if err != nil {
			return err
		}
	}
	done := make(chan struct{}, 2)
	go func() {
		for in.Decode(new(struct{})) == nil {
			go func() {
				f.Shutdown()
				done <- struct{}{}
			}()
		}
		done <- struct{}{}
	}()
	select {
	case <-done:
		return nil
	case err := <-f.Failed:
		return err
	}
}
