package mcpclient

import (
	"context"
	"fmt"
	"io"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"glovebox/internal/text"
	"glovebox/internal/wait"
	v1 "glovebox/proto/glovebox/v1"
)

// Process is a server that has been started in the guest. Its errors are told to the model.
type Process interface {
	Write(ctx context.Context, input []byte) error
	// Read gives its output from an offset, until it exits or ctx ends. It always fails.
	Read(ctx context.Context, offset uint64, each func(*v1.ProcessOutput) error) error
	Kill()
}

// InGuest connects to a process, which Close kills. It is read only during an exchange, so it keeps no session from idling.
func InGuest(ctx context.Context, spec *v1.McpServer, process Process) (*Server, error) {
	g := &inGuest{Server: newServer(spec), process: process}
	g.from, g.output = io.Pipe()
	context.AfterFunc(g.life, func() { g.output.CloseWithError(context.Cause(g.life)) })
	return g.connect(ctx, g)
}

type inGuest struct {
	*Server
	process Process
	from    *io.PipeReader
	output  *io.PipeWriter
	offset  uint64
	stderr  text.Tail
}

func (g *inGuest) transport() mcp.Transport {
	return &mcp.IOTransport{Reader: g.from, Writer: stdin{g}}
}

func (g *inGuest) listen(ctx context.Context) {
	err := g.process.Read(ctx, g.offset, func(piece *v1.ProcessOutput) (err error) {
		g.offset = piece.GetOffset() + uint64(len(piece.GetData()))
		if piece.GetStream() == v1.OutputStream_OUTPUT_STREAM_STDERR {
			_, err = g.stderr.Write(piece.GetData())
		} else if err = g.count(len(piece.GetData()), 0); err == nil {
			_, err = g.output.Write(piece.GetData())
		}
		return err
	})
	if said := g.stderr.String(); said != "" {
		err = fmt.Errorf("%w, and it printed: %s", err, text.Excerpt(said, 1500))
	}
	if ctx.Err() == nil {
		g.fail(err)
	}
}

func (g *inGuest) close() { g.process.Kill() }

type stdin struct{ *inGuest }

func (in stdin) Write(p []byte) (int, error) {
	if err := in.count(0, 1); err != nil {
		return 0, err
	}
	// If the process has ended, its output tells better why.
	if err := in.process.Write(in.life, p); err != nil {
		_ = wait.Sleep(in.life, closeTimeout)
		in.fail(err)
		return 0, err
	}
	return len(p), nil
}

func (stdin) Close() error { return nil }
