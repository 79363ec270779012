// Command init is the lab's first process. It assembles a root from the host's
// files and the local disk, runs the job, and reports to the host.
// On a server, systemd is the first process and runs this as a service.
package main

import (
	"encoding/json"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"glovebox/test/lab/job"
)

func main() {
	// An exit panics the kernel, and the host then shows the console.
	log.SetFlags(0)
	service := os.Getpid() != 1
	var j job.Job
	data, err := os.ReadFile(job.File)
	if err != nil {
		log.Fatalf("%v: this program runs only in the lab: see `go run ./test/lab -h`", err)
	}
	if err = json.Unmarshal(data, &j); err == nil && !service {
		err = assembleRoot(j.FileSystem)
	}
	if err != nil {
		log.Fatal("lab: ", err)
	}
	port, err := openPort()
	if err != nil {
		log.Fatal("lab: ", err)
	}
	go io.Copy(io.Discard, port) //nolint:errcheck // the host sends only to keep this machine awake
	host := &reporter{out: json.NewEncoder(port)}
	for _, variable := range j.Env {
		name, value, _ := strings.Cut(variable, "=")
		os.Setenv(name, value)
	}
	exit := 0
	for _, c := range j.Commands {
		began := time.Now()
		status, err := run(c, host)
		if err != nil {
			host.send(job.Message{Stderr: fmt.Appendf(nil, "lab: %v\n", err)})
		}
		if c.Label != "" {
			verdict := "ok  "
			if status != 0 {
				verdict = "FAIL"
			}
			host.send(job.Message{Stdout: fmt.Appendf(nil, "%s\t%s\t%.0fs (Firecracker, in the lab)\n", verdict, c.Label, time.Since(began).Seconds())})
		}
		if exit == 0 {
			exit = status
		}
	}
	if service && exit == 0 && rebooting() {
		return
	}
	host.send(job.Message{Exit: &exit})
	time.Sleep(time.Hour) // the host ends the lab
}

func rebooting() bool {
	state, _ := exec.Command("systemctl", "is-system-running").Output() // its status repeats the state
	return string(state) == "stopping\n"
}

// openPort waits for the port, which the host announces after the driver loads.
func openPort() (port *os.File, err error) {
	for began := time.Now(); time.Since(began) < time.Minute; time.Sleep(10 * time.Millisecond) {
		if names, _ := filepath.Glob("/dev/vport*"); len(names) > 0 {
			if port, err = os.OpenFile(names[0], os.O_RDWR, 0); err == nil {
				return port, nil
			}
		}
	}
	return nil, fmt.Errorf("no virtio-serial port: %w", err)
}

type reporter struct {
	mu  sync.Mutex
	out *json.Encoder
}

func (r *reporter) send(m job.Message) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.out.Encode(m); err != nil {
		log.Fatal("lab: ", err)
	}
}

type writerFunc func([]byte)

func (f writerFunc) Write(p []byte) (int, error) {
	f(p)
	return len(p), nil
}

// run reaps orphans, every Firecracker among them, until the command ends.
func run(c job.Command, host *reporter) (status int, err error) {
	cmd := exec.Command(c.Args[0], c.Args[1:]...)
	cmd.Dir = c.Dir
	var copying sync.WaitGroup
	var readers, writers []*os.File
	for _, send := range []writerFunc{
		func(p []byte) { host.send(job.Message{Stdout: p}) },
		func(p []byte) { host.send(job.Message{Stderr: p}) },
	} {
		r, w, err := os.Pipe()
		if err != nil {
			return 125, err
		}
		defer r.Close()
		readers, writers = append(readers, r), append(writers, w)
		copying.Go(func() { _, _ = io.Copy(send, r) })
	}
	cmd.Stdout, cmd.Stderr = writers[0], writers[1]
	err = cmd.Start()
	for _, w := range writers {
		w.Close()
	}
	if err != nil {
		return 127, err
	}
	var wait syscall.WaitStatus
	for pid := 0; pid != cmd.Process.Pid; {
		pid, _ = syscall.Wait4(-1, &wait, 0, nil)
	}
	// Something left in the background may keep the pipes open.
	for _, r := range readers {
		_ = r.SetReadDeadline(time.Now().Add(5 * time.Second))
	}
	copying.Wait()
	if wait.Signaled() {
		return 128 + int(wait.Signal()), nil
	}
	return wait.ExitStatus(), nil
}
