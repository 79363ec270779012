package filetar

import (
	"io"

	"google.golang.org/grpc"
)

// Receiver reads the data of a stream of messages.
type Receiver struct {
	// Data is what is left of the current message.
	Data []byte
	Next func() ([]byte, error)
	err  error
}

func (r *Receiver) Read(p []byte) (int, error) {
	for len(r.Data) == 0 {
		if r.err != nil {
			return 0, r.err
		}
		r.Data, r.err = r.Next()
	}
	n := copy(p, r.Data)
	r.Data = r.Data[n:]
	return n, nil
}

// Receive takes the results of a streaming call. It waits for the first message,
// so that a refusal is its own error and not the reader's.
func Receive[M any, P interface {
	*M
	GetData() []byte
}](stream grpc.ServerStreamingClient[M], err error) (io.Reader, error) {
	if err != nil {
		return nil, err
	}
	r := &Receiver{Next: func() ([]byte, error) {
		m, err := stream.Recv()
		return P(m).GetData(), err
	}}
	r.Data, err = r.Next()
	return r, err
}
