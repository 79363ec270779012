package imagecmd

import (
	"bufio"
	"context"
	"errors"
	"io"
	"os"

	"github.com/spf13/cobra"

	"glovebox/cmd/glovebox/internal/app"
	"glovebox/cmd/glovebox/internal/console"
	"glovebox/cmd/glovebox/internal/follow"
	"glovebox/cmd/glovebox/internal/interrupt"
	"glovebox/daemon/fault"
	"glovebox/internal/client"
	v1 "glovebox/proto/glovebox/v1"
)

func newBuild(a *app.App) *cobra.Command {
	var flags buildFlags
	cmd := &cobra.Command{
		Use:   "build -t NAME [flags] DIR",
		Short: "Build an image from a Dockerfile or a devcontainer.json",
		Long: `Build an image with BuildKit, in a throwaway session. Its steps reach no network
except as the flags say. FROM takes a name from ` + "`glovebox image list`" + `; any other
image is pulled with your Docker login, and kept. It needs ` + "`glovebox setup --image docker`" + `.`,
		Example: `  glovebox image build -t app --policy policy.yaml .
  glovebox image build -t app --target test --secret id=token,src=token.txt .
  glovebox image build -t app -f .devcontainer/devcontainer.json .`,
		Args: app.Args(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			screen := console.Open()
			if screen.Keyboard != nil {
				flags.machine.SomeoneCanAnswer()
			}
			build, pack, err := flags.read(args[0], cmd.InOrStdin())
			if err != nil {
				return err
			}
			ctx, stop := interrupt.Context(cmd.Context())
			defer stop()
			cmd.SetContext(ctx)
			return a.WithEngine(cmd, func(c *client.Client) error { return runBuild(a, cmd, c, screen, build, pack) })
		},
	}
	flags.register(cmd)
	return cmd
}

func runBuild(a *app.App, cmd *cobra.Command, c *client.Client, screen *console.Console, build *v1.Build, pack func(io.Writer) error) error {
	ctx, cancel := context.WithCancelCause(cmd.Context())
	defer cancel(nil)
	stream, err := c.Images.BuildImage(ctx)
	if err != nil {
		return err
	}
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		// Send's io.EOF means that the daemon has answered, and Recv has the answer.
		if err := sendBuild(stream, build, pack); err != nil && !errors.Is(err, io.EOF) {
			cancel(err)
		}
	}()
	var events *follow.Follower
	stderr := screen.Writer(os.Stderr)
	err = followImage(a, cmd, func() (*v1.BuildImageResponse, error) {
		reply, err := stream.Recv()
		switch {
		case len(reply.GetLog()) > 0:
			_, err = stderr.Write(reply.Log)
		case reply.GetSessionId() != "":
			events = follow.Own(c.Session(reply.SessionId), screen, stderr)
		case reply.GetLoginFor() != "":
			<-sent
			_ = stream.Send(&v1.BuildImageRequest{Part: &v1.BuildImageRequest_Login{Login: loginIfAny(ctx, reply.LoginFor)}}) // Recv has any error
		}
		return reply, err
	})
	if events != nil {
		events.Finish(err == nil || fault.Of(err) == fault.BuildFailed)
		events.Suggest()
	}
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

func sendBuild(stream v1.ImageService_BuildImageClient, build *v1.Build, pack func(io.Writer) error) error {
	if err := stream.Send(&v1.BuildImageRequest{Part: &v1.BuildImageRequest_Build{Build: build}}); err != nil {
		return err
	}
	w := bufio.NewWriterSize(chunkWriter(func(data []byte) error {
		return stream.Send(&v1.BuildImageRequest{Part: &v1.BuildImageRequest_Context{Context: data}})
	}), imageChunk)
	if err := pack(w); err != nil {
		return err
	}
	if err := w.Flush(); err != nil {
		return err
	}
	return stream.Send(&v1.BuildImageRequest{Part: &v1.BuildImageRequest_EndOfContext{EndOfContext: true}})
}
