package tools

import (
	_ "embed"
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	v1 "glovebox/proto/glovebox/v1"
)

var (
	//go:embed state.bash
	bashState string
	//go:embed state.sh
	shState string
	//go:embed load.sh
	load string
)

// launch prefers bash. It is one line, so that a shell's errors count lines
// from the command's first.
const (
	run    = `eval "$__gb_load"; eval "set --; $1"; __gb_end`
	launch = `command -v bash >/dev/null && exec bash -c 'eval "$__gb_bash"; ` + run + `'; eval "$__gb_sh"; ` + run
)

// Shell makes the processes of a shell that seems to persist. Each call is a
// process of its own, which loads the last one's directory and variables from a
// file. So no command can wedge the next, and the guest's rule that an id runs
// once applies to each call.
type Shell struct {
	// Dir is a directory of the guest for the state and for long output.
	Dir string
}

// Spec returns the process that runs a bash call. The command travels in a
// variable, where a "pkill -f" of its own will not match it.
func (s Shell) Spec(c *Call, timeout time.Duration) *v1.ProcessSpec {
	restart := ""
	if c.Restart {
		restart = "1"
	}
	return &v1.ProcessSpec{
		Argv: []string{"/bin/sh", "-c", launch},
		Env: map[string]string{
			"__gb_bash": bashState, "__gb_sh": shState, "__gb_load": load,
			"__gb_command": c.Command, "__gb_restart": restart, "__gb_file": s.Dir + "/.glovebox-shell",
		},
		Timeout: durationpb.New(timeout),
		Tag:     "tool call",
	}
}

// OutputPath is where the whole output of a process goes when it is cut.
func (s Shell) OutputPath(processID string) string { return s.Dir + "/glovebox-" + processID + ".log" }

const (
	// maxResult bounds what a call shows the model, in bytes.
	maxResult = 16 << 10
	// maxKept bounds the start and the end of an output, each, as they are saved.
	maxKept = 4 << 20
)

// Output gathers a process's output, keeping its start and its end.
type Output struct {
	head, tail []byte
	size       uint64
}

// Add takes the next piece. Bytes that it skips count as left out.
func (o *Output) Add(piece *v1.ProcessOutput) {
	data := piece.GetData()
	if piece.GetOffset() > o.size {
		o.size, o.tail = piece.GetOffset(), o.tail[:0]
	}
	if o.size == uint64(len(o.head)) {
		n := min(len(data), maxKept-len(o.head))
		o.head, data = append(o.head, data[:n]...), data[n:]
	}
	o.size += uint64(len(piece.GetData()))
	if o.tail = append(o.tail, data...); len(o.tail) > 2*maxKept {
		o.tail = append(o.tail[:0], o.tail[len(o.tail)-maxKept:]...)
	}
}

// Long reports whether Result cuts the output.
func (o *Output) Long() bool { return o.size > maxResult }

// Bytes returns what was kept, with a note in place of the rest.
func (o *Output) Bytes() []byte {
	tail := o.tail[max(len(o.tail)-maxKept, 0):]
	kept := o.head[:len(o.head):len(o.head)]
	if lost := o.size - uint64(len(o.head)+len(tail)); lost > 0 {
		kept = fmt.Appendf(kept, "\n[%d bytes were not kept]\n", lost)
	}
	return append(kept, tail...)
}

// Result describes a call that ended with exit, or did not end if that is nil.
// saved is the file that holds a long output, if one could be written.
func (o *Output) Result(c *Call, exit *v1.ProcessExit, timeout time.Duration, saved string) Result {
	text := o.Bytes()
	if o.Long() && len(text) > maxResult {
		where := "It could not be saved."
		if saved != "" {
			where = "It is saved in " + saved + "."
		}
		text = fmt.Appendf(nil, "%s\n[The middle is cut: the output has %d bytes. %s]\n%s", text[:maxResult/2], o.size, where, text[len(text)-maxResult/2:])
	}
	result := Result{Output: clean(string(text)), Failed: exit == nil || exit.GetCode() != 0 || exit.GetTimedOut()}
	switch {
	case exit == nil:
	case exit.GetTimedOut():
		result.Note("The command was killed after %s. The directory and variables are as they were before it. Run long commands in the background.", timeout)
	case exit.GetOutOfMemory() && result.Failed:
		result.Note("Exit status %d. The VM ran out of memory.", exit.GetCode())
	case exit.GetSignal() != 0:
		result.Note("Killed by signal %d.", exit.GetSignal())
	case result.Failed:
		result.Note("Exit status %d.", exit.GetCode())
	case c.Restart:
		result.Note("The shell was restarted.")
	case strings.TrimSpace(result.Output) == "":
		result.Output = "[No output.]"
	}
	return result
}

// Note adds a line of our own to a result.
func (r *Result) Note(format string, args ...any) {
	if r.Output != "" && !strings.HasSuffix(r.Output, "\n") {
		r.Output += "\n"
	}
	r.Output += "[" + clean(fmt.Sprintf(format, args...)) + "]"
}
