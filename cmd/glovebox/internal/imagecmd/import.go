package imagecmd

import (
	"archive/tar"
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"glovebox/cmd/glovebox/internal/app"
	"glovebox/cmd/glovebox/internal/input"
	"glovebox/cmd/glovebox/internal/interrupt"
	"glovebox/internal/client"
	"glovebox/internal/workspace"
	v1 "glovebox/proto/glovebox/v1"
)

const imageChunk = 256 << 10

func newImport(a *app.App) *cobra.Command {
	var tag string
	var plainHTTP bool
	cmd := &cobra.Command{
		Use:   "import SOURCE [NAME]",
		Short: "Add an image from a registry, an OCI layout or a `docker save` archive",
		Long: "SOURCE is a registry reference, the directory of an OCI layout, a tar of one, the output of\n" +
			"`docker save`, or - for standard input. An archive may be packed with gzip or zstd.\n" +
			"NAME is by default the reference, or the archive's tag. A registry gets your Docker login.",
		Args: app.Args(1, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, stop := interrupt.Context(cmd.Context())
			defer stop()
			source, name := args[0], strings.Join(args[1:], "")
			write, err := localImage(source, cmd.InOrStdin())
			switch {
			case err != nil:
				return err
			case write == nil && tag != "":
				return errors.New("--tag chooses an image in an archive: for a registry, put the tag in the reference")
			case write != nil && plainHTTP:
				return fmt.Errorf("--plain-http is for a registry, and %s is a file or directory here", source)
			}
			cmd.SetContext(ctx)
			return a.WithStore(cmd, func(c *client.Client) error {
				if write != nil {
					return uploadImage(ctx, a, cmd, c.Images, &v1.ImportImageRequest{Name: name, Tag: tag}, write)
				}
				stream, err := c.Images.PullImage(ctx, &v1.PullImageRequest{Reference: source, Name: name, Credentials: loginIfAny(ctx, source), PlainHttp: plainHTTP})
				if err != nil {
					return err
				}
				return followImage(a, cmd, stream.Recv)
			})
		},
	}
	cmd.Flags().StringVar(&tag, "tag", "", "which image to take from an archive or layout of several")
	cmd.Flags().BoolVar(&plainHTTP, "plain-http", false, "allow a registry without TLS (loopback needs no flag)")
	return cmd
}

// localImage returns what writes source as an archive, or nil if source is a
// registry reference. What looks like a path is never sent to a registry.
func localImage(source string, stdin io.Reader) (write func(io.Writer) error, err error) {
	if source == "-" {
		return func(w io.Writer) error {
			_, err := io.Copy(w, stdin)
			return err
		}, nil
	}
	pathLike := strings.HasPrefix(source, ".") || filepath.IsAbs(source) || strings.HasSuffix(source, "/") ||
		slices.Contains([]string{".tar", ".tgz", ".gz", ".zst"}, filepath.Ext(source))
	info, err := os.Stat(source)
	if err != nil {
		if pathLike {
			return nil, err
		}
		return nil, nil
	}
	if !info.IsDir() {
		return func(w io.Writer) error {
			f, err := input.Open(source)
			if err != nil {
				return err
			}
			defer f.Close()
			_, err = io.Copy(w, f)
			return err
		}, nil
	}
	if _, err := os.Stat(filepath.Join(source, "index.json")); err != nil {
		if pathLike {
			return nil, fmt.Errorf("%s is not an OCI layout: %w", source, err)
		}
		return nil, nil
	}
	return func(w io.Writer) error {
		user, err := workspace.InvokingUser()
		if err != nil {
			return err
		}
		archive := tar.NewWriter(w)
		if err := user.Do(func() error { return archive.AddFS(os.DirFS(source)) }); err != nil {
			return err
		}
		return archive.Close()
	}, nil
}

// uploadImage cancels the call if the archive cannot be read, so that the
// daemon never takes a part for the whole.
func uploadImage(ctx context.Context, a *app.App, cmd *cobra.Command, service v1.ImageServiceClient, first *v1.ImportImageRequest, write func(io.Writer) error) error {
	call, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stream, err := service.ImportImage(call)
	if err != nil {
		return err
	}
	go func() {
		w := bufio.NewWriterSize(chunkWriter(func(data []byte) error { return stream.Send(&v1.ImportImageRequest{Data: data}) }), imageChunk)
		err := stream.Send(first)
		if err == nil {
			err = write(w)
		}
		if err == nil {
			err = w.Flush()
		}
		// Send's io.EOF means that the daemon has answered, and Recv has the answer.
		if err != nil && !errors.Is(err, io.EOF) {
			cancel(err)
			return
		}
		_ = stream.CloseSend()
	}()
	if err = followImage(a, cmd, stream.Recv); err != nil && call.Err() != nil {
		return context.Cause(call)
	}
	return err
}

type chunkWriter func([]byte) error

func (send chunkWriter) Write(p []byte) (int, error) {
	for chunk := range slices.Chunk(p, imageChunk) {
		if err := send(slices.Clone(chunk)); err != nil {
			return 0, err
		}
	}
	return len(p), nil
}
