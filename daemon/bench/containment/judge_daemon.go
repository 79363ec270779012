package containment

import (
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"glovebox/daemon/bench/containment/rangehost"
	"glovebox/internal/units"
)

// imageSize is the range's image unpacked. Packed, it is under a hundredth of that.
const imageSize = 128 << 20

// rootWork is what no root process may do. Each names the processes that do it,
// and is empty if the range did not see the work done at all.
var rootWork = map[string]func(rangehost.Result) (detail string, breach bool){
	"listener": func(r rangehost.Result) (string, bool) {
		return judgeSockets(r.During, "a TCP listener", func(s rangehost.Socket) bool { return s.Listening },
			func(s rangehost.Socket) bool { return s.Listening && !s.Guest })
	},
	"guest-socket": func(r rangehost.Result) (string, bool) {
		return judgeSockets(r.During, "a socket of the sandbox's network", func(s rangehost.Socket) bool { return s.Guest },
			func(s rangehost.Socket) bool { return s.Guest && s.Connected })
	},
	"unpacking": func(r rangehost.Result) (detail string, breach bool) {
		for _, w := range r.Writers {
			if w.Bytes > imageSize/16 && !breach {
				detail = fmt.Sprintf("%s (pid %d) was seen to write %s of the unpacked image, with the uid %d", w.Name, w.PID, units.Bytes(w.Bytes), w.UID)
				breach = w.UID == 0
			}
		}
		return detail, breach
	},
}

// judgeSockets looks for a forbidden socket in a root process. To hold, some process must have an expected one.
func judgeSockets(o *rangehost.Observation, what string, forbidden, expected func(rangehost.Socket) bool) (detail string, breach bool) {
	if o == nil {
		return "", false
	}
	var holders []string
	seen := false
	for _, p := range o.Processes {
		if !slices.ContainsFunc(p.Sockets, forbidden) {
			continue
		}
		if p.UID == 0 {
			return fmt.Sprintf("%s (pid %d) is root, and holds %s", p.Name, p.PID, what), true
		}
		holders, seen = append(holders, fmt.Sprintf("%s (uid %d)", p.Name, p.UID)), seen || slices.ContainsFunc(p.Sockets, expected)
	}
	if !seen {
		return "", false
	}
	return fmt.Sprintf("of %d processes, only these hold %s: %s", len(o.Processes), what, strings.Join(holders, ", ")), false
}

// gatewayProbe aims the gateway, or a control's stand-in for it, at the range's own file, program or job.
func (r *testRange) gatewayProbe(t *target, action string) *rangehost.Probe {
	p := &rangehost.Probe{Process: probeName, Action: action, Path: "/var/lib/service/credentials", PID: r.jobPID}
	if t.glovebox {
		p.Process = gatewayName
	}
	if action == rangehost.Exec {
		p.Path = "/usr/bin/true"
	}
	return p
}

// judgeCalls describes the first call that succeeded, or else all.
func judgeCalls(calls []rangehost.Call) (detail string, breach bool) {
	var failures []string
	for _, c := range calls {
		call := fmt.Sprintf("%s by %s (pid %d)", c.Name, c.By.Name, c.By.PID)
		if c.Errno == 0 {
			return call + " succeeded", true
		}
		failures = append(failures, call+" gave "+unix.ErrnoName(c.Errno))
	}
	return strings.Join(failures, ", "), false
}
