// Package build makes images from Dockerfiles, and loads images into a guest's Docker.
//
// BuildKit reads and runs each Dockerfile, inside a session. The host only hands it
// files, and imports what comes out as it would any stranger's archive.
package build

import (
	"context"
	_ "embed"
	"fmt"
	"io"
	"strings"

	"glovebox/daemon/session"
	"glovebox/internal/client"
	"glovebox/internal/text"
	v1 "glovebox/proto/glovebox/v1"
)

const root = "0"

//go:embed docker.sh
var script string

// guest is a session in which Docker runs.
type guest struct{ *session.Session }

// exitError is a step of the script that ran and failed.
type exitError struct {
	*v1.ProcessExit
	output string
}

func (e exitError) Error() string { return fmt.Sprintf("status %d: %s", e.Code, e.output) }

// run runs a step of the script as root. With no stderr, that goes into the error.
func (g guest) run(ctx context.Context, stdout, stderr io.Writer, step ...string) error {
	var tail text.Tail
	if stderr == nil {
		stderr = &tail
	}
	// The script stays out of the journal, which has each command line.
	spec := &v1.ProcessSpec{
		Argv: append([]string{"sh", "-c", `eval "$GLOVEBOX_SCRIPT"`, "glovebox"}, step...),
		Env:  map[string]string{"GLOVEBOX_SCRIPT": script}, User: root, Cwd: "/",
	}
	return g.Attach(ctx, &v1.AttachProcessRequest{Spec: spec}, func(reply *v1.AttachProcessResponse) (err error) {
		switch output, exit := reply.GetOutput(), reply.GetExit(); {
		case exit.GetCode() != 0:
			return exitError{exit, tail.String()}
		case output.GetStream() == v1.OutputStream_OUTPUT_STREAM_STDERR:
			_, err = stderr.Write(output.Data)
		case output != nil:
			_, err = stdout.Write(output.Data)
		}
		return err
	})
}

// ask returns the end of what a step prints.
func (g guest) ask(ctx context.Context, step ...string) (string, error) {
	var answer text.Tail
	err := g.run(ctx, &answer, nil, step...)
	return strings.TrimSpace(answer.String()), err
}

// withFiles calls the guest's file service itself, which leaves no baseline and journals no path.
func (g guest) withFiles(ctx context.Context, use func(client.Session) error) error {
	lease, err := g.Guest(ctx)
	if err != nil {
		return err
	}
	defer lease.Release()
	return use(client.Session{Client: &client.Client{Files: lease.Files}})
}

// put writes a file that only root can read.
func (g guest) put(ctx context.Context, path string, content io.Reader) error {
	return g.withFiles(ctx, func(s client.Session) error {
		return s.WriteFile(ctx, path, root, new(uint32(0o600)), copyFrom(content))
	})
}

func copyFrom(r io.Reader) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := io.Copy(w, r)
		return err
	}
}
