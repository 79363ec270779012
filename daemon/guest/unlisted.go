package guest

import (
	"context"
	"crypto/rand"
	"io"

	v1 "glovebox/proto/glovebox/v1"
)

// RunUnlisted runs one of the host's own commands to its end, and writes both of its
// streams to output. Its id starts with a dot, as no caller's can, so the guest does not list it.
func RunUnlisted(ctx context.Context, processes v1.ProcessServiceClient, spec *v1.ProcessSpec, output io.Writer) (*v1.ProcessExit, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := processes.AttachProcess(ctx, &v1.AttachProcessRequest{ProcessId: "." + rand.Text(), Spec: spec})
	for err == nil {
		var reply *v1.AttachProcessResponse
		if reply, err = stream.Recv(); reply.GetExit() != nil {
			return reply.GetExit(), nil
		} else if err == nil {
			_, err = output.Write(reply.GetOutput().GetData())
		}
	}
	return nil, err
}
