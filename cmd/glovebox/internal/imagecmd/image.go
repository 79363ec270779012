// Package imagecmd has `glovebox image`.
package imagecmd

import (
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"glovebox/cmd/glovebox/internal/app"
	"glovebox/cmd/glovebox/internal/input"
	"glovebox/cmd/glovebox/internal/interrupt"
	"glovebox/cmd/glovebox/internal/output"
	"glovebox/internal/client"
	"glovebox/internal/terminal"
	"glovebox/internal/termsafe"
	"glovebox/internal/units"
	v1 "glovebox/proto/glovebox/v1"
)

// Image makes `glovebox image`.
func Image(a *app.App) *cobra.Command {
	group := app.TenantGroup("image", "Manage the read-only roots that sessions boot from")

	list := a.StoreCommand("list", "List the images that a session can name", 0, func(cmd *cobra.Command, c *client.Client, _ []string) error {
		reply, err := c.Images.ListImages(cmd.Context(), &v1.ListImagesRequest{})
		if err != nil {
			return err
		}
		rows := [][]any{{"NAME", "DIGEST", "SIZE", "SHARED", "CREATED"}}
		for _, m := range reply.Images {
			rows = append(rows, []any{m.Name, fmt.Sprintf("%.19s", m.Digest), units.Bytes(m.SizeBytes), m.Shared, m.CreateTime.AsTime().Format(time.RFC3339)})
		}
		return a.Print(cmd, reply, rows)
	})
	list.Aliases = []string{"ls"}

	remove := a.StoreCommand("rm NAME", "Remove an image that no session uses", 1, func(cmd *cobra.Command, c *client.Client, args []string) error {
		_, err := c.Images.DeleteImage(cmd.Context(), &v1.DeleteImageRequest{Name: args[0]})
		return err
	})

	group.AddCommand(newImport(a), newBuild(a), newCommit(a), newLoad(a), newOwnLogin(), list, remove)
	return group
}

func newCommit(a *app.App) *cobra.Command {
	var env []string
	var changes v1.ImageChanges
	cmd := a.StoreCommand("commit [flags] SESSION NAME", "Save a session's writable root as an image", 2, func(cmd *cobra.Command, c *client.Client, args []string) (err error) {
		if changes.Env, err = input.Pairs("--env", env); err != nil {
			return err
		}
		ctx, stop := interrupt.Context(cmd.Context())
		defer stop()
		stream, err := c.Images.CommitImage(ctx, &v1.CommitImageRequest{SessionId: args[0], Name: args[1], Changes: &changes})
		if err != nil {
			return err
		}
		return followImage(a, cmd, stream.Recv)
	})
	flags := cmd.Flags()
	flags.StringArrayVarP(&env, "env", "e", nil, "set a variable in the image, as `K=V`; can be repeated")
	flags.StringVarP(&changes.User, "user", "u", "", "the image's USER")
	flags.StringVarP(&changes.WorkDir, "workdir", "w", "", "the image's WORKDIR")
	flags.Var((*input.Command)(&changes.Cmd), "cmd", "the image's CMD: a line for the shell, or a JSON list")
	return cmd
}

func newLoad(a *app.App) *cobra.Command {
	var tag string
	cmd := a.DaemonCommand("load [flags] SESSION IMAGE", "Copy an image into the Docker that runs in a session", 2, 2, func(cmd *cobra.Command, c *client.Client, args []string) error {
		_, err := c.Images.LoadImage(cmd.Context(), &v1.LoadImageRequest{SessionId: args[0], Image: args[1], Tag: tag})
		return err
	})
	cmd.Example = "  id=$(glovebox session create --image docker --start --memory 2G)\n  glovebox image load $id app\n  glovebox session exec $id -- docker run app"
	cmd.Flags().StringVar(&tag, "tag", "", "what Docker calls it (default: its name)")
	return cmd
}

type imageReply interface {
	GetProgress() *v1.ImageProgress
	GetImage() *v1.Image
}

// followImage shows a job's progress, and prints the image that it made. A
// terminal gets one line that is redrawn, and a log a line for each step.
func followImage[Reply imageReply](a *app.App, cmd *cobra.Command, recv func() (Reply, error)) error {
	stderr, step := cmd.ErrOrStderr(), ""
	f, live := stderr.(*os.File)
	live = live && terminal.Is(f)
	for {
		reply, err := recv()
		if live {
			fmt.Fprint(stderr, "\r\x1b[K")
		}
		if errors.Is(err, io.EOF) {
			return errors.New("the daemon ended the call without an image")
		}
		if err != nil {
			return err
		}
		if image := reply.GetImage(); image != nil && a.JSON {
			return output.Message(cmd.OutOrStdout(), image)
		} else if image != nil {
			_, err := fmt.Fprintln(cmd.OutOrStdout(), termsafe.Line(image.Name), termsafe.Line(image.Digest))
			return err
		}
		switch p := reply.GetProgress(); {
		case p == nil:
		case live && p.GetTotalBytes() > 0:
			fmt.Fprintf(stderr, "%s: %s of %s", termsafe.Line(p.Step), units.Bytes(p.DoneBytes), units.Bytes(p.TotalBytes))
		case live:
			fmt.Fprintf(stderr, "%s: %s", termsafe.Line(p.GetStep()), units.Bytes(p.GetDoneBytes()))
		case p.GetStep() != step:
			step = p.GetStep()
			fmt.Fprintln(stderr, termsafe.Line(step))
		}
	}
}
