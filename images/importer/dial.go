package importer

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/net/netutil"

	"glovebox/images/oci"
)

// The importer reaches a registry through a Unix socket in its scratch directory. It
// sends a line with host:port, and gets a line back: empty, or why not. After an
// empty one its parent relays bytes, and reads none of them.

const (
	dialSocket    = "dial.sock"
	maxDials      = 32
	dialTimeout   = 15 * time.Second
	refusalPrefix = "refused: "
)

func dialThroughParent(ctx context.Context, _, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", filepath.Join(scratchDir, dialSocket))
	if err != nil {
		return nil, err
	}
	fmt.Fprintln(conn, address)
	// An HTTP server says nothing first, so no byte of its is read here.
	answer, err := readLine(conn)
	if err == nil && answer == "" {
		return conn, nil
	}
	conn.Close()
	if reason, refused := strings.CutPrefix(answer, refusalPrefix); refused {
		return nil, oci.Refusal{Reason: reason}
	}
	return nil, cmp.Or(err, errors.New(answer))
}

func readLine(conn net.Conn) (string, error) {
	line, err := bufio.NewReader(conn).ReadSlice('\n')
	return strings.TrimSuffix(string(line), "\n"), err
}

// serveDials must return before the importer starts, which owns the directory.
func serveDials(ctx context.Context, scratch string, uid int, check func(netip.Addr) error) (stop func(), err error) {
	dir, err := os.Open(scratch)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	// The directory's own path may be too long for a socket.
	path := fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), dialSocket)
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false)
	if err := os.Chown(path, uid, uid); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	ctx, cancel := context.WithCancel(ctx)
	limited := netutil.LimitListener(listener, maxDials)
	var all sync.WaitGroup
	all.Go(func() {
		for {
			conn, err := limited.Accept()
			if err != nil {
				return
			}
			all.Go(func() { relay(ctx, conn, check) })
		}
	})
	return func() {
		cancel()
		limited.Close()
		all.Wait()
	}, nil
}

func relay(ctx context.Context, conn net.Conn, check func(netip.Addr) error) {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	address, err := readLine(conn)
	if err != nil {
		return
	}
	dialer := net.Dialer{Timeout: dialTimeout, Control: func(_, address string, _ syscall.RawConn) error {
		to, err := netip.ParseAddrPort(address)
		if err == nil && check != nil {
			err = check(to.Addr())
		}
		if err != nil {
			return oci.Refusal{Reason: err.Error()}
		}
		return nil
	}}
	upstream, err := dialer.DialContext(ctx, "tcp", address)
	if refusal, ok := errors.AsType[oci.Refusal](err); ok {
		err = errors.New(refusalPrefix + refusal.Reason)
	}
	if err != nil {
		fmt.Fprintln(conn, err)
		return
	}
	fmt.Fprintln(conn)
	go func() {
		defer upstream.Close()
		_, _ = io.Copy(upstream, conn)
	}()
	_, _ = io.Copy(conn, upstream) // the importer sees a cut as a short reply
}
