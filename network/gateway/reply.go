package gateway

import (
	"errors"
	"io"
	"maps"
	"net/http"
	"sync/atomic"
)

// smallBody is the length up to which a reply's headers wait for the start of
// its body, to leave in one write.
const smallBody = 16 << 10

// relayReply streams reply to the guest. A reply that breaks off upstream is
// broken off here too, so that the guest cannot take it for whole.
func (x *exchange) relayReply(reply *http.Response) {
	header := x.w.Header()
	dropHopByHop(reply.Header)
	// It would send the guest to try QUIC or another host, both in vain.
	delete(reply.Header, "Alt-Svc")
	x.mask.header(reply.Header)
	// A nil value keeps net/http from making one up.
	header["Content-Type"], header["Date"] = nil, nil
	maps.Copy(header, reply.Header)
	x.mask.header(reply.Trailer)
	for name := range reply.Trailer {
		header.Add("Trailer", name)
		// Over HTTP/1.1 only a chunked body has trailers.
		delete(header, "Content-Length")
	}
	x.closeIfUnread()
	x.status = reply.StatusCode
	x.w.WriteHeader(reply.StatusCode)

	// An empty reply is not flushed: gRPC needs it to be a single frame.
	control := http.NewResponseController(x.w)
	if reply.ContentLength < 0 || reply.ContentLength > smallBody {
		_ = control.Flush()
	}
	err := x.copyMasked(&flushing{counting{x.w, &x.received}, control, reply.ContentLength}, reply.Body)
	if err != nil {
		var why *refusal
		if x.ctx.Err() == nil && !errors.As(err, new(writeError)) {
			why = x.failure(err)
		}
		x.record(why)
		x.abort()
	}
	x.mask.header(reply.Trailer)
	for name, values := range reply.Trailer {
		header[http.TrailerPrefix+name] = values
	}
	x.record(nil)
}

// copyMasked copies what the upstream sends to the guest.
func (x *exchange) copyMasked(dst io.Writer, src io.Reader) error {
	if !x.maskBody {
		_, err := stream(dst, src)
		return err
	}
	masked := x.mask.writer(dst)
	defer masked.stop()
	if _, err := stream(masked, src); err != nil {
		return err
	}
	if err := masked.finish(); err != nil {
		return writeError{err}
	}
	return nil
}

// flushing sends each piece on at once, but for the last of a known length: that
// leaves as the handler returns, in one frame with the end of the stream.
type flushing struct {
	w       io.Writer
	control *http.ResponseController
	// left is negative when the length is unknown.
	left int64
}

func (f *flushing) Write(p []byte) (int, error) {
	n, err := f.w.Write(p)
	if f.left -= int64(n); err != nil || f.left == 0 {
		return n, err
	}
	return n, f.control.Flush()
}

type counting struct {
	w     io.Writer
	total *atomic.Uint64
}

func (c counting) Write(p []byte) (int, error) {
	n, err := c.w.Write(p)
	c.total.Add(uint64(n))
	return n, err
}
