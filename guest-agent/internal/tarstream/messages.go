package tarstream

import (
	"bufio"
	"io"
)

// ChunkSize is the most data in one message. With its framing it fits the 256 KiB
// class of gRPC's buffer pool.
const ChunkSize = 255 << 10

// Send calls produce with a writer whose bytes go to send in chunks, which send
// must not keep.
func Send(send func([]byte) error, produce func(io.Writer) error) error {
	w := bufio.NewWriterSize(sender(send), ChunkSize)
	if err := produce(w); err != nil {
		return err
	}
	return w.Flush()
}

type sender func([]byte) error

func (send sender) Write(p []byte) (int, error) {
	for done := 0; done < len(p); done += ChunkSize {
		if err := send(p[done:min(done+ChunkSize, len(p))]); err != nil {
			return done, err
		}
	}
	return len(p), nil
}
