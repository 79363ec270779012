package rangehost

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// Socket is an IP or packet socket that a process has open.
type Socket struct {
	// Kind is its table in /proc/net, such as "tcp6".
	Kind string
	// Listening and Connected are states of TCP.
	Listening, Connected bool
	// Guest is set when its network namespace is not the machine's.
	Guest bool
}

// inodeColumns has each table of /proc/net, and where its rows have the inode.
var inodeColumns = map[string]int{"tcp": 9, "tcp6": 9, "udp": 9, "udp6": 9, "raw": 9, "raw6": 9, "packet": 8}

// addSockets fills in Sockets and VsockPorts.
func (o *Observation) addSockets() {
	byLink := map[string]Socket{}
	seen := map[string]bool{}
	for _, p := range o.Processes {
		if network := readLink(p.PID, "ns/net"); !seen[network] {
			seen[network] = true
			readSockets(p.PID, network != readLink(1, "ns/net"), byLink)
		}
	}
	for i := range o.Processes {
		p := &o.Processes[i]
		open, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", p.PID))
		for _, fd := range open {
			if socket, ok := byLink[readLink(p.PID, "fd/"+fd.Name())]; ok {
				p.Sockets = append(p.Sockets, socket)
			}
		}
		// Firecracker takes a guest's dial of port N to the Unix socket NAME_N in its root.
		paths, _ := filepath.Glob(fmt.Sprintf("/proc/%d/root/*_[0-9]*", p.PID))
		for _, path := range paths {
			if info, err := os.Lstat(path); err == nil && info.Mode().Type() == os.ModeSocket {
				p.VsockPorts = append(p.VsockPorts, path[strings.LastIndex(path, "_")+1:])
			}
		}
	}
}

// readSockets adds those of pid's network namespace, by how /proc/PID/fd names them.
func readSockets(pid int, guest bool, byLink map[string]Socket) {
	const stateColumn, established, listening = 3, "01", "0A"
	for kind, column := range inodeColumns {
		for line := range strings.Lines(readProc(pid, "net/"+kind)) {
			if row := strings.Fields(line); len(row) > column {
				tcp := strings.HasPrefix(kind, "tcp")
				byLink["socket:["+row[column]+"]"] = Socket{
					Kind: kind, Guest: guest, Listening: tcp && row[stateColumn] == listening, Connected: tcp && row[stateColumn] == established,
				}
			}
		}
	}
}
