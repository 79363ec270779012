package api

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/peer"

	"glovebox/daemon/access"
	"glovebox/daemon/fleet"
	"glovebox/daemon/store"
	v1 "glovebox/proto/glovebox/v1"
)

// ListenerAuth says who the callers of one listener are. With the zero value each call
// needs a key. On any listener, a call that has a key has that key's rights alone.
type ListenerAuth struct {
	// Operator trusts every connection: it is for those within this process.
	Operator bool
	// Front marks the front's private link, which has the FrontService and takes sandbox tokens.
	Front bool
	// Fleet is set for a host's listener, where a certificate gives a replica's or a holder's rights.
	Fleet *tls.Config
	// Peers, on a Unix socket, takes root and the daemon's own user as the operator, and members of Group.
	Peers bool
	Group *Group
}

// Group gives a Unix group a tenant's rights.
type Group struct {
	GID    uint32
	Tenant string
	Scope  v1.Scope
}

var operator = access.Identity{Tenant: access.DefaultTenant, Scope: v1.Scope_SCOPE_ADMINISTER, Operator: true, Name: "operator"}

// authListener marks each connection with its listener's ListenerAuth.
type authListener struct {
	net.Listener
	auth *ListenerAuth
}

type authConn struct {
	net.Conn
	auth *ListenerAuth
}

func (l authListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return authConn{conn, l.auth}, nil
}

// peerInfo is who a connection is when a call has no key.
type peerInfo struct {
	credentials.CommonAuthInfo
	access.Identity
	front bool
	// role is set on a host's listener.
	role store.Role
}

func peerOf(ctx context.Context) (info peerInfo) {
	if p, ok := peer.FromContext(ctx); ok {
		info, _ = p.AuthInfo.(peerInfo)
	}
	return info
}

func (peerInfo) AuthType() string { return "glovebox" }

// serverCredentials is the server's transport credentials. The embedded interface is
// nil: a server calls none of its other methods.
type serverCredentials struct {
	credentials.TransportCredentials
}

func (serverCredentials) Info() credentials.ProtocolInfo { return insecure.NewCredentials().Info() }

func (serverCredentials) ServerHandshake(raw net.Conn) (conn net.Conn, _ credentials.AuthInfo, err error) {
	a := raw.(authConn)
	conn = a.Conn
	var who access.Identity
	switch {
	case a.auth.Fleet != nil:
		secure := tls.Server(conn, a.auth.Fleet)
		if err := secure.Handshake(); err != nil { // gRPC has set a deadline
			return nil, nil, errors.Join(err, conn.Close())
		}
		role := fleet.PeerRole(secure.ConnectionState())
		return secure, peerInfo{role: role, front: role == store.RoleAPI}, nil
	case a.auth.Operator:
		who = operator
	case a.auth.Peers:
		who, err = peerIdentity(conn, a.auth.Group)
	}
	return conn, peerInfo{Identity: who, front: a.auth.Front}, err
}

// peerIdentity uses the ids that the kernel recorded at connect.
func peerIdentity(conn net.Conn, group *Group) (who access.Identity, err error) {
	socket, ok := conn.(*net.UnixConn)
	if !ok {
		return who, errors.New("not a Unix socket")
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return who, err
	}
	controlErr := raw.Control(func(fd uintptr) {
		var cred *unix.Ucred
		if cred, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err != nil {
			return
		}
		if cred.Uid == 0 || int(cred.Uid) == os.Geteuid() {
			who = operator
		} else if group != nil && (cred.Gid == group.GID || slices.Contains(peerGroups(fd), group.GID)) {
			who = access.Identity{Tenant: group.Tenant, Scope: group.Scope, Name: fmt.Sprintf("uid %d", cred.Uid)}
		}
	})
	return who, errors.Join(err, controlErr)
}

// peerGroups returns the peer's supplementary groups, or none on failure.
func peerGroups(fd uintptr) []uint32 {
	size := uint32(64 * 4)
	for range 2 { // ERANGE leaves the needed size
		groups := make([]uint32, size/4)
		_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, fd, unix.SOL_SOCKET, unix.SO_PEERGROUPS,
			uintptr(unsafe.Pointer(&groups[0])), uintptr(unsafe.Pointer(&size)), 0)
		if errno == 0 {
			return groups[:size/4]
		} else if errno != unix.ERANGE {
			break
		}
	}
	return nil
}
