package egress

import (
	"bufio"
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"
	"unicode"

	"google.golang.org/protobuf/encoding/protodelim"

	"glovebox/internal/must"
	"glovebox/jailer"
	gatewayv1 "glovebox/proto/glovebox/gateway/v1"
)

// openHostile has an engine adopt the test as its gateway.
func (r *rig) openHostile() net.Conn {
	sidecar := must.Get(jailer.OpenSidecar(r.vm.Host, r.vm.Spec, baseMemory, 1))(r.t)
	var listener net.Listener
	must.Do(r.t, withSocketPath(sidecar.Dir, func(path string) (err error) {
		os.Remove(path)
		listener, err = net.Listen("unix", path)
		return err
	}))
	listener.(*net.UnixListener).SetUnlinkOnClose(false)
	defer listener.Close()
	r.open()
	conn := must.Get(listener.Accept())(r.t)
	r.t.Cleanup(func() { conn.Close() })
	must.Do(r.t, conn.SetDeadline(time.Now().Add(testTimeout)))
	return conn
}

func encode(messages ...*gatewayv1.ToEngine) []byte {
	var b bytes.Buffer
	for _, m := range messages {
		_, _ = protodelim.MarshalTo(&b, m)
	}
	return b.Bytes()
}

func version(v gatewayv1.Version) *gatewayv1.ToEngine {
	return &gatewayv1.ToEngine{Kind: &gatewayv1.ToEngine_Version{Version: v}}
}

func event(e *gatewayv1.Event) *gatewayv1.ToEngine {
	return &gatewayv1.ToEngine{Kind: &gatewayv1.ToEngine_Event{Event: e}}
}

func call(c *gatewayv1.Call) *gatewayv1.ToEngine {
	return &gatewayv1.ToEngine{Kind: &gatewayv1.ToEngine_Call{Call: c}}
}

func TestHostileGatewayGetsOnlyWhatThePolicyGives(t *testing.T) {
	r := newRig(t)
	r.setGrant(t.Context())
	conn := r.openHostile()
	must.Get(conn.Write(encode(version(1))))(t)
	key := must.Get(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))(t)
	certify := &gatewayv1.Call_Certify{Certify: must.Get(key.PublicKey.Bytes())(t)}
	token := &gatewayv1.Call_Secret{Secret: &gatewayv1.Credential{Secret: "token", Header: "Authorization"}}
	resolve := &gatewayv1.Call_Resolve{Resolve: true}
	in, id := bufio.NewReader(conn), uint64(0)
	ask := func(c *gatewayv1.Call) *gatewayv1.Reply {
		id++
		c.Id = id
		must.Get(conn.Write(encode(call(c))))(t)
		var m gatewayv1.ToGateway
		for m.GetReply() == nil {
			must.Do(t, protodelim.UnmarshalFrom(in, &m))
		}
		return m.GetReply()
	}
	for c, allowed := range map[*gatewayv1.Call]bool{
		{Host: "web.example.com", Port: 443, Kind: certify}:         true,
		{Host: "other.example.com", Port: 443, Kind: certify}:       false,
		{Host: "pinned.example.com", Port: 443, Kind: certify}:      false,
		{Host: "db.example.com", Port: 7, Kind: certify}:            false,
		{Host: "WEB.example.com.", Port: 443, Kind: certify}:        false,
		{Host: "web.example.com", Port: 1<<16 + 443, Kind: certify}: false,

		{Host: "api.example.com", Port: 443, Kind: token}: true,
		{Host: "web.example.com", Port: 443, Kind: token}: false,
		{Host: "api.example.com", Port: 443, Kind: &gatewayv1.Call_Secret{Secret: &gatewayv1.Credential{Env: "HOME", Header: "Authorization"}}}: false,

		{Host: "web.example.com", Port: 443, Kind: resolve}:   true,
		{Host: "other.example.com", Port: 443, Kind: resolve}: false,
		{Host: "other.example.com", Kind: resolve}:            false,

		{Host: "web.example.com", Kind: &gatewayv1.Call_SaveName{}}:                  true,
		{Host: "other.example.com", Kind: &gatewayv1.Call_SaveName{}}:                false,
		{Host: "web.example.com", Kind: &gatewayv1.Call_SaveName{SaveName: 1 << 30}}: false,

		{Host: "ask.example.com", Port: 7, Kind: &gatewayv1.Call_Ask{}}:   true,
		{Host: "other.example.com", Port: 7, Kind: &gatewayv1.Call_Ask{}}: false,
	} {
		if reply := ask(c); (reply.Failure == 0) != allowed || !allowed && len(reply.Value)+len(reply.Addresses) > 0 {
			t.Errorf("%v got %v", c, reply)
		}
	}
	leaf := must.Get(x509.ParseCertificate(ask(&gatewayv1.Call{Host: "web.example.com", Port: 443, Kind: certify}).Value))(t)
	if leaf.IsCA || !key.PublicKey.Equal(leaf.PublicKey) || strings.Join(leaf.DNSNames, " ") != "web.example.com" {
		t.Errorf("the certificate is for %v", leaf.DNSNames)
	}
}

func TestGatewayThatBreaksTheProtocolIsDropped(t *testing.T) {
	r := newRig(t)
	for name, sent := range map[string][]byte{
		"no version":       encode(event(&gatewayv1.Event{Sequence: 1})),
		"a later version":  encode(version(2)),
		"a large message":  encode(version(1), event(&gatewayv1.Event{Sequence: 1, Path: strings.Repeat("x", maxMessage)})),
		"a huge sequence":  encode(version(1), event(&gatewayv1.Event{Sequence: 1 << 63})),
		"an unknown event": encode(version(1), event(&gatewayv1.Event{Sequence: 1, Kind: 99})),
		"no message":       append(encode(version(1)), 1, 0xff),
	} {
		conn := r.openHostile()
		_, _ = conn.Write(sent)
		if _, err := io.Copy(io.Discard, conn); errors.Is(err, os.ErrDeadlineExceeded) || r.session.Log.Sequence() != 0 {
			t.Errorf("after %s the connection gave %v, and the sequence is %d", name, err, r.session.Log.Sequence())
		}
		r.Close()
	}
}

func FuzzGatewayMessages(f *testing.F) {
	f.Add(encode(event(&gatewayv1.Event{Sequence: 1, Opening: true}), event(&gatewayv1.Event{Sequence: 2, Ends: 1, Code: "\x1b[2J"})))
	f.Add(encode(call(&gatewayv1.Call{Host: "api.example.com", Port: 443, Kind: &gatewayv1.Call_Secret{}})))
	f.Add(encode(call(&gatewayv1.Call{Host: "web.example.com", Port: 443, Kind: &gatewayv1.Call_Certify{Certify: []byte{4}}})))
	r := newRig(f).open()
	f.Fuzz(func(t *testing.T, sent []byte) {
		r.refused = nil
		ours, theirs := net.Pipe()
		go io.Copy(io.Discard, theirs) //nolint:errcheck // it ends with the pipe
		go func() {
			_, _ = theirs.Write(append(encode(version(1)), sent...))
			theirs.Close()
		}()
		l := newLink(r.Gateway, ours)
		l.drop(l.read())
		close(l.gone)
		l.work.Wait()
		if strings.ContainsFunc(r.refusals(), unicode.IsControl) {
			t.Errorf("the session was told of %q", r.refusals())
		}
	})
}
