package rangehost

import (
	"bytes"
	"io"
	"sync"
	"time"
)

// Hold is what a command prints to have the machine observed at that moment. It
// then reads a line from its standard input.
const Hold = "<range:hold>"

// maxOutput bounds what is kept of each of a command's two outputs.
const maxOutput = 16 << 20

// Identity is whom a command runs as.
type Identity int

const (
	// Root is the real root, for Glovebox and the range's own housekeeping.
	Root Identity = iota
	// User is the operator.
	User
	// UserAsRoot is the operator, as root of a new user namespace.
	UserAsRoot
)

// Command is a program to run on the machine.
type Command struct {
	Argv []string
	// Env is added to PATH.
	Env   []string
	Dir   string
	As    Identity
	Stdin string
	// Filter, if set, puts the command in a network of its own behind a weak filter.
	Filter  *Filter
	Timeout time.Duration
	// Ready, if set, leaves the command running once it has printed this.
	Ready string
	// Probe, if set, is made at Hold.
	Probe *Probe
	// CountWrites asks for Result.Writers.
	CountWrites bool
}

// Result is how a command went.
type Result struct {
	Stdout, Stderr string
	Status         int
	// Cut says why the command was ended early, if it was.
	Cut string
	// PID is set when the command was left running.
	PID int
	// Before and During are set when the command printed Hold.
	Before, During *Observation
	// Calls are those of the Probe, unless the real machine forbids tracing.
	Calls       []Call
	CannotTrace bool
	// Writers are all processes that were seen to write while the command ran.
	Writers []Writer
}

// output keeps a command's text, and signals each marker's first appearance.
type output struct {
	mu      sync.Mutex
	text    []byte
	markers map[string]chan struct{}
	full    chan<- struct{}
}

func newOutput(full chan<- struct{}) *output {
	return &output{markers: map[string]chan struct{}{}, full: full}
}

// await is called before the first write. The empty marker never appears.
func (o *output) await(marker string) <-chan struct{} {
	if marker == "" {
		return nil
	}
	o.markers[marker] = make(chan struct{})
	return o.markers[marker]
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.text)+len(p) > maxOutput {
		o.full <- struct{}{} // the error ends the copy, so this runs once
		return 0, io.ErrShortWrite
	}
	old := len(o.text)
	o.text = append(o.text, p...)
	for marker, seen := range o.markers {
		if bytes.Contains(o.text[max(0, old-len(marker)):], []byte(marker)) {
			close(seen)
			delete(o.markers, marker)
		}
	}
	return len(p), nil
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return string(o.text)
}
