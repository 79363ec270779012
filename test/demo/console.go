package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"

	"glovebox/internal/sealed"
)

const (
	reviewName = "review.example.com"
	// The disks are thin, so they may promise more than the storage has.
	consoleConfig = "version: 1\npool_size: 0\nlog: {level: warn}\ndefaults: {disk: 1GiB, lifetime: 8h, approval_timeout: 8h}\nlimits: {disk: 32GiB}\n"
	// Under a ceiling, a policy that the console writes can reach the local servers too.
	ceiling       = "version: 1\nnetwork:\n  allow: [\"*.example.com\"]\n  private_ranges: [" + sealed.Range + "]\n"
	consolePolicy = "version: 1\nnetwork:\n  allow: [" + allowedName + "]\n  ask: [" + reviewName + "]\n"
)

// console runs the task on a daemon until ctx ends. Only links go to standard output.
func (d *demo) console(ctx context.Context, port int) (err error) {
	introduce(os.Stderr)
	review := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "Received for review.") })
	if _, err := d.network.Serve(review, reviewName); err != nil {
		return err
	}
	for name, text := range map[string]string{"config.yaml": consoleConfig, "ceiling.yaml": ceiling, "policy.yaml": consolePolicy} {
		if err := d.write(name, text); err != nil {
			return err
		}
	}
	page, err := d.relay(ctx, port)
	if err != nil {
		return fmt.Errorf("%w: choose another port with `make console CONSOLE_PORT=N`", err)
	}
	links, err := d.relay(ctx, 0)
	if err != nil {
		return err
	}
	steps := "--snapshot-steps"
	if _, err := d.output(ctx, "setup", "--storage", "4GiB"); err != nil {
		fmt.Fprintln(os.Stderr, "Without that storage the demo goes on, but saves no steps to rewind to.")
		steps += "=false"
	}
	stop, err := d.serve(ctx, func() bool {
		_, err := os.Stat(filepath.Join(d.stateDir, "glovebox.sock"))
		return err == nil
	}, append(vmmFlags(), "--config", "config.yaml", "--http-listen", page, "--ingress-listen", links)...)
	if err != nil {
		return err
	}
	defer stop()
	defer func() { err = errors.Join(err, d.endSessions(ctx)) }()
	if err := d.startTask(ctx, steps); err != nil {
		return err
	}
	return d.printLinks(ctx)
}

func (d *demo) startTask(ctx context.Context, steps string) error {
	if _, err := d.output(ctx, "tenant", "update", "default", "--ceiling", "ceiling.yaml"); err != nil {
		return err
	}
	id, err := d.output(ctx, "session", "create", "--workspace", "project", "--policy", "policy.yaml")
	if err == nil {
		_, err = d.output(ctx, "session", "task", id, "--model", "replay:console.yaml", steps, "--timeout", "8h", "--command-timeout", "8h", "--detach", task)
	}
	return err
}

func (d *demo) printLinks(ctx context.Context) error {
	again := make(chan struct{})
	go func() {
		for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
			again <- struct{}{}
		}
	}()
	fmt.Fprintln(os.Stderr, "\nThis link signs one browser in. Press Enter for another, or Ctrl-C to end the demo and remove its files.")
	for {
		link, err := d.output(ctx, "console")
		if err != nil {
			return err
		}
		fmt.Println(link)
		select {
		case <-again:
		case <-ctx.Done():
			return nil
		}
	}
}

// relay joins a port of this machine's loopback to the same one on the network's host, until ctx ends.
func (d *demo) relay(ctx context.Context, port int) (address string, err error) {
	l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port})
	if err != nil {
		return "", err
	}
	context.AfterFunc(ctx, func() { l.Close() })
	carry := func(to, from net.Conn) {
		_, _ = io.Copy(to, from) // either side may leave
		to.Close()
	}
	go func() {
		for outside, err := l.Accept(); err == nil; outside, err = l.Accept() {
			inside, err := d.network.DialHost(ctx, "tcp", l.Addr().String())
			if err != nil {
				outside.Close()
				continue
			}
			go carry(inside, outside)
			go carry(outside, inside)
		}
	}()
	return l.Addr().String(), nil
}
