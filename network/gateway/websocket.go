package gateway

import (
	"context"
	"crypto/sha1"
	"encoding/base64"
	"io"
	"net/http"
	"time"
)

// acceptKey is the proof, from RFC 6455, that a server understood the upgrade.
func acceptKey(key string) string {
	sum := sha1.Sum([]byte(key + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"))
	return base64.StdEncoding.EncodeToString(sum[:])
}

// relayWebSocket turns the connection into a relay, but only on a 101 that
// proves a WebSocket: behind any other, the upstream might still be reading
// HTTP, and the guest's next requests would go unjudged.
func (x *exchange) relayWebSocket(out *http.Request, reply *http.Response) *refusal {
	c := x.conn
	up, switched := reply.Body.(io.ReadWriteCloser)
	if !switched || !upgradesToWebSocket(out.Header) || !upgradesToWebSocket(reply.Header) ||
		reply.Header.Get("Sec-WebSocket-Accept") != acceptKey(out.Header.Get("Sec-WebSocket-Key")) {
		return fail(codeUpstream, "%s:%d switched protocols without a valid WebSocket handshake", c.name, c.port)
	}
	guest, buffered, err := http.NewResponseController(x.w).Hijack()
	if err != nil {
		return fail(codeInternal, "the gateway could not take over the connection: %v", err)
	}
	defer guest.Close()
	defer context.AfterFunc(c.ctx, func() { up.Close() })()
	_ = guest.SetDeadline(time.Time{})
	x.status = reply.StatusCode

	dropHopByHop(reply.Header)
	x.mask.header(reply.Header)
	reply.Header.Set("Connection", "Upgrade")
	reply.Header.Set("Upgrade", "websocket")
	head := http.Response{StatusCode: reply.StatusCode, ProtoMajor: 1, ProtoMinor: 1, Header: reply.Header}
	if head.Write(buffered) == nil && buffered.Flush() == nil {
		send := func() (int64, error) {
			_, err := stream(counting{up, &x.sent}, buffered.Reader)
			return 0, passEnd(up, err)
		}
		receive := func() (int64, error) {
			return 0, passEnd(guest, x.copyMasked(counting{guest, &x.received}, up))
		}
		c.join(send, receive, func() { up.Close() })
	}
	x.record(nil)
	return nil
}
