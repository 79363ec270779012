// Package backend runs what a fleet needs from its operator, for the tests and the demo:
// a real PostgreSQL, and a real S3 server. `make fleet-servers` installs both.
package backend

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"glovebox/internal/wait"
)

const startTimeout = 5 * time.Minute

// Place is where a server runs.
type Place struct {
	// Dir is a new directory for its files, which others may pass through to.
	Dir string
	// Start and Dial are those of a network that leads nowhere else.
	Start func(*exec.Cmd) error
	Dial  func(ctx context.Context, network, address string) (net.Conn, error)
}

// server is a process that can be started again on the same files.
type server struct {
	Place
	command func() *exec.Cmd
	ready   func(context.Context) error
	stop    syscall.Signal

	running *exec.Cmd
	exited  chan struct{}
}

// Restart starts a server that was stopped, and waits until it answers.
func (s *server) Restart() error {
	path := filepath.Join(s.Dir, "log")
	log, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd, exited := s.command(), make(chan struct{})
	cmd.Dir, cmd.Stdout, cmd.Stderr = s.Dir, log, log
	if err := s.Start(cmd); err != nil {
		return err
	}
	s.running, s.exited = cmd, exited
	go func() {
		_ = cmd.Wait() // its log says why
		close(exited)
	}()
	ctx, cancel := context.WithTimeout(context.Background(), startTimeout)
	defer cancel()
	var last error
	err = wait.Poll(ctx, func() (bool, error) {
		select {
		case <-exited:
			return false, errors.New("it exited")
		default:
			last = s.ready(ctx)
			return last == nil, nil
		}
	})
	if err != nil {
		s.Stop()
		text, _ := os.ReadFile(path) // it only adds to the error
		return fmt.Errorf("start %s: %w (%w)\n%s", cmd.Path, err, last, text)
	}
	return nil
}

// Stop ends the server as a crash would. It can be repeated.
func (s *server) Stop() {
	_ = s.running.Process.Signal(s.stop) // it may have exited
	<-s.exited
}
