// Package agenttest runs the agent's services in a test, outside any guest.
package agenttest

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"

	"glovebox/guest-agent/account"
	"glovebox/internal/must"
)

// Session returns defaults with a new working directory, and two users: the default,
// "me", who runs the test, and "other", uid 54321.
func Session(t *testing.T) (session *account.Session, dir string) {
	t.Helper()
	etc, dir := t.TempDir(), t.TempDir()
	passwd := fmt.Sprintf("me:x:%d:%d::/home/me:/bin/sh\nother:x:54321:54321::/home/other:/bin/sh\n", os.Geteuid(), os.Getegid())
	Check(t, os.WriteFile(etc+"/passwd", []byte(passwd), 0o644))
	Check(t, os.WriteFile(etc+"/group", []byte("other:x:54321:\nteam:x:54322:other\n"), 0o644))
	Check(t, os.Chmod(filepath.Dir(dir), 0o755))
	Check(t, os.Chmod(dir, 0o777))
	return account.NewSession(account.NewDatabase(etc), account.Defaults{User: "me", Dir: dir, Env: map[string]string{"FROM": "session"}}), dir
}

// Serve returns a connection to a server, with the host's flow-control window.
func Serve(t *testing.T, register func(*grpc.Server)) *grpc.ClientConn {
	t.Helper()
	listener, server := bufconn.Listen(64<<10), grpc.NewServer(grpc.WaitForHandlers(true))
	register(server)
	go func() { _ = server.Serve(listener) }()
	conn, err := grpc.NewClient("passthrough:///agent",
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithStaticStreamWindowSize(1<<20),
	)
	Check(t, err)
	t.Cleanup(func() {
		_ = conn.Close()
		server.Stop()
	})
	return conn
}

// NeedRoot skips a test that acts as another user.
func NeedRoot(t *testing.T) {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Skip("acting as another user needs root")
	}
}

// Check ends the test on an error.
func Check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// WantFault ends the test unless err has this code and errno.
func WantFault(t *testing.T, err error, code codes.Code, errno string) {
	t.Helper()
	s := status.Convert(err)
	for _, detail := range s.Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok && info.GetReason() == errno && s.Code() == code {
			return
		}
	}
	t.Fatalf("got %v %v, want %v with %s", err, s.Details(), code, errno)
}

// CA returns a new authority's certificate, in PEM.
func CA(t testing.TB) []byte {
	t.Helper()
	key := must.Get(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))(t)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: "Test CA"}, NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true}
	der := must.Get(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))(t)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}
