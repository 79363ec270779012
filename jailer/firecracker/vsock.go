package firecracker

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"glovebox/jailer/internal/hostfile"
	"glovebox/jailer/internal/jail"
)

const handshakeTimeout = 30 * time.Second

// Dial connects to the guest agent.
func (v *VM) Dial(ctx context.Context) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	conn, err := hostfile.DialSocket(ctx, v.path(vsockSocket))
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	if err = vsockHandshake(conn); !stop() {
		err = ctx.Err()
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

// vsockHandshake reads a byte at a time, since the guest's first bytes follow the reply.
func vsockHandshake(conn net.Conn) error {
	if _, err := fmt.Fprintf(conn, "CONNECT %d\n", jail.AgentPort); err != nil {
		return err
	}
	var reply [32]byte
	for i := range reply {
		if _, err := conn.Read(reply[i : i+1]); err != nil {
			return fmt.Errorf("the guest agent is not listening: %w", err)
		}
		if reply[i] == '\n' && string(reply[:3]) == "OK " {
			return nil
		} else if reply[i] == '\n' {
			break
		}
	}
	return errors.New("the VMM sent a malformed vsock handshake")
}
