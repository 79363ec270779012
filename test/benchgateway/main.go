// Command benchgateway runs one client and one origin through the gateway,
// directly, and through HAProxy and Squid, and prints the ratios. Everything
// runs in namespaces of its own, which have no link out.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"github.com/vishvananda/netlink"
)

const (
	inspectedName   = "inspected.example.com"
	passthroughName = "passthrough.example.com"
	// originAddress is the origin's in the namespace that stands for the host.
	// The peers cannot dial out of the namespace that they listen in, so the
	// origin has peerOrigin in the session's too.
	originAddress  = "10.0.0.2"
	peerOrigin     = "127.0.0.1:443"
	haproxyAddress = "127.0.0.1:8443"
	squidAddress   = "127.0.0.1:3128"

	// roleVariable tells a copy of this program which part it plays.
	roleVariable = "BENCHGATEWAY_ROLE"
)

var (
	rounds = flag.Int("rounds", 15, "how often each workload runs on each route")
	length = flag.Duration("time", time.Second/2, "the length of one run")
	only   = flag.String("only", "", "run only this workload: download, requests or connections")
)

func main() {
	flag.Parse()
	roles := map[string]func() error{"": isolate, "client": compare, "origin": serveOrigin, "engine": serveEngine}
	if err := roles[os.Getenv(roleVariable)](); err != nil {
		fmt.Fprintln(os.Stderr, "benchgateway:", err)
		os.Exit(1)
	}
}

// self is this program in another role, with the same flags and a clean environment.
func self(role string, env ...string) *exec.Cmd {
	cmd := exec.Command("/proc/self/exe", os.Args[1:]...)
	cmd.Env = append(env, roleVariable+"="+role, "PATH="+os.Getenv("PATH")+":/usr/sbin")
	cmd.Stderr = os.Stderr
	return cmd
}

// isolate runs the client as the first process of new namespaces, so that all
// it starts ends with it. Its working directory holds every file of the run.
func isolate() error {
	if os.Geteuid() != 0 {
		return errors.New("network namespaces need root: run it under sudo")
	}
	if *rounds < 1 || *length <= 0 {
		return errors.New("-rounds and -time must be positive")
	}
	dir, err := os.MkdirTemp("", "benchgateway")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	// Squid reads its files as an unprivileged user.
	if err := os.Chmod(dir, 0o755); err != nil {
		return err
	}
	cmd := self("client")
	cmd.Dir, cmd.Stdout = dir, os.Stdout
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWPID | syscall.CLONE_NEWIPC, Unshareflags: syscall.CLONE_NEWNS}
	interrupted := make(chan os.Signal, 1)
	signal.Notify(interrupted, os.Interrupt, syscall.SIGTERM)
	if err := cmd.Start(); err != nil {
		return err
	}
	go func() { <-interrupted; _ = cmd.Process.Kill() }()
	return cmd.Wait()
}

// setUpNamespaces sets up the new namespaces.
func setUpNamespaces() error {
	if os.Getpid() != 1 {
		return errors.New(roleVariable + " is set by the benchmark itself: unset it")
	}
	lo := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1, Name: "lo"}}
	addr, err := netlink.ParseAddr("10.0.0.1/24")
	if err != nil {
		return err
	}
	return errors.Join(
		syscall.Mount("proc", "/proc", "proc", 0, ""),
		syscall.Mount("tmpfs", "/dev/shm", "tmpfs", 0, "mode=1777"),
		netlink.LinkSetUp(lo),
		netlink.AddrAdd(lo, addr))
}
