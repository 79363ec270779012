package qemu

import (
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"glovebox/jailer/internal/hostfile"
	"glovebox/jailer/internal/jail"
)

const maxQMPMessage = 256 << 10

// qmp is one conversation with QEMU's monitor, which takes one at a time. It ends
// with the context that opened it.
type qmp struct {
	conn  *net.UnixConn
	lines *bufio.Scanner
	stop  func() bool
	// migration is the status in the latest MIGRATION event.
	migration string
}

type qmpMessage struct {
	Greeting json.RawMessage `json:"QMP"`
	ID       string
	Return   json.RawMessage
	Error    *struct{ Desc string }
	Event    string
	Data     json.RawMessage
}

type qmpArgs map[string]any

type qmpStatus struct {
	Status string
	Error  string `json:"error-desc"`
}

func dialQMP(ctx context.Context, path string) (*qmp, error) {
	conn, err := hostfile.DialSocket(ctx, path)
	if err != nil {
		return nil, jail.LinkError{Err: err}
	}
	q := &qmp{conn: conn, lines: bufio.NewScanner(conn), stop: context.AfterFunc(ctx, func() { conn.Close() })}
	q.lines.Buffer(nil, maxQMPMessage)
	for m := (qmpMessage{}); err == nil && m.Greeting == nil; {
		m, err = q.read()
	}
	if err == nil {
		err = q.run("qmp_capabilities", nil)
	}
	if err != nil {
		q.close()
		return nil, err
	}
	return q, nil
}

func (q *qmp) close() {
	q.stop()
	q.conn.Close()
}

func (q *qmp) read() (m qmpMessage, err error) {
	if !q.lines.Scan() {
		return m, jail.LinkError{Err: fmt.Errorf("read from QEMU's monitor: %w", cmp.Or(q.lines.Err(), io.ErrUnexpectedEOF))}
	}
	if err := json.Unmarshal(q.lines.Bytes(), &m); err != nil {
		return m, fmt.Errorf("QEMU's monitor sent %q", jail.Quote(q.lines.Text()))
	}
	var event qmpStatus
	if m.Event == "MIGRATION" && json.Unmarshal(m.Data, &event) == nil {
		q.migration = event.Status
	}
	return m, nil
}

// call matches replies by a random id, since one meant for an earlier
// conversation may arrive in this one.
func (q *qmp) call(command string, args qmpArgs, file *os.File) (json.RawMessage, error) {
	id := rand.Text()
	request := qmpArgs{"execute": command, "id": id}
	if args != nil {
		request["arguments"] = args
	}
	data, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	var rights []byte
	if file != nil {
		rights = unix.UnixRights(int(file.Fd()))
	}
	if _, _, err := q.conn.WriteMsgUnix(data, rights, nil); err != nil {
		return nil, jail.LinkError{Err: err}
	}
	for {
		switch m, err := q.read(); {
		case err != nil:
			return nil, err
		case m.ID == id && m.Error != nil:
			return nil, fmt.Errorf("QEMU refused %s: %s", command, jail.Quote(m.Error.Desc))
		case m.ID == id:
			return m.Return, nil
		}
	}
}

func (q *qmp) run(command string, args qmpArgs) error {
	_, err := q.call(command, args, nil)
	return err
}

func (q *qmp) query(command string) (status qmpStatus, err error) {
	reply, err := q.call(command, nil, nil)
	if err == nil {
		err = json.Unmarshal(reply, &status)
	}
	return status, err
}

// failedWrites reports whether a drive has ever failed a write or a flush.
func (q *qmp) failedWrites(drive string) (bool, error) {
	var drives []struct {
		Device string
		Stats  struct {
			Writes  int64 `json:"failed_wr_operations"`
			Flushes int64 `json:"failed_flush_operations"`
		}
	}
	reply, err := q.call("query-blockstats", nil, nil)
	if err == nil {
		err = json.Unmarshal(reply, &drives)
	}
	for _, d := range drives {
		if d.Device == drive {
			return d.Stats.Writes+d.Stats.Flushes > 0, err
		}
	}
	return false, err
}

// hasDevice reports whether the command line gave a device this id.
func (q *qmp) hasDevice(id string) (bool, error) {
	type child struct{ Name string }
	var devices []child
	reply, err := q.call("qom-list", qmpArgs{"path": "/machine/peripheral"}, nil)
	if err == nil {
		err = json.Unmarshal(reply, &devices)
	}
	return slices.Contains(devices, child{id}), err
}

// migrate starts a migration in either direction over stream, and closes stream.
func (q *qmp) migrate(command string, stream *os.File, withoutMemory bool) error {
	defer stream.Close()
	if err := q.run("migrate-set-capabilities", qmpArgs{"capabilities": []qmpArgs{
		{"capability": "events", "state": true},
		{"capability": "x-ignore-shared", "state": withoutMemory},
	}}); err != nil {
		return err
	}
	if _, err := q.call("getfd", qmpArgs{"fdname": "stream"}, stream); err != nil {
		return err
	}
	q.migration = ""
	return q.run(command, qmpArgs{"uri": "fd:stream"})
}

func migrationOver(status string) bool {
	return status == "completed" || status == "failed" || status == "cancelled"
}

func (q *qmp) awaitMigration() error {
	for !migrationOver(q.migration) {
		if _, err := q.read(); err != nil {
			return err
		}
	}
	if q.migration == "completed" {
		return nil
	}
	status, err := q.query("query-migrate")
	if err != nil {
		return err
	}
	return fmt.Errorf("QEMU's migration %s: %s", q.migration, jail.Quote(status.Error))
}
