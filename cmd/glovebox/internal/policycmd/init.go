package policycmd

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"net/netip"
	"os"
	"syscall"

	"github.com/spf13/cobra"

	"glovebox/cmd/glovebox/internal/app"
	"glovebox/cmd/glovebox/internal/output"
	"glovebox/internal/indexes"
	"glovebox/internal/termsafe"
	"glovebox/internal/workspace"
)

func newInit(a *app.App) *cobra.Command {
	var offline bool
	cmd := &cobra.Command{
		Use:   "init [FILE]",
		Short: "Write a starting policy from the indexes that your package managers use",
		Long: `Asks pip, npm, apt, go and git which indexes and remotes they use, reads uv's and cargo's settings,
and asks each index which host serves its files. Without FILE, the policy goes to standard output.`,
		Args: app.Args(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			user, err := workspace.InvokingUser()
			if err != nil {
				return err
			}
			finder, err := indexFinder(user, offline)
			if err != nil {
				return err
			}
			doc, notes, err := finder.Policy(cmd.Context())
			for _, note := range notes {
				fmt.Fprintln(cmd.ErrOrStderr(), "glovebox:", termsafe.Line(note))
			}
			if err != nil {
				return err
			}
			toFile := len(args) == 1 && args[0] != "-"
			if toFile {
				if err := user.Do(func() error { return writeNewPolicy(args[0], doc) }); err != nil {
					return err
				}
				fmt.Fprintf(cmd.ErrOrStderr(), "Wrote %[1]s. Read it, then use it with --policy %[1]s\n", termsafe.Line(args[0]))
			}
			if a.JSON {
				return output.JSON(cmd.OutOrStdout(), map[string]any{"policy": string(doc), "notes": append([]string{}, notes...)})
			} else if !toFile {
				_, err = cmd.OutOrStdout().Write(doc)
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&offline, "offline", false, "do not contact the indexes, and so miss their file hosts")
	return cmd
}

// indexFinder runs the tools as the user, since their settings can name programs.
func indexFinder(user workspace.User, offline bool) (*indexes.Finder, error) {
	f := &indexes.Finder{Dir: ".", As: user.Do, Env: append(os.Environ(), "HOME="+user.Home)}
	if !offline {
		f.Transport = http.DefaultTransport
		f.Resolve = func(ctx context.Context, host string) ([]netip.Addr, error) {
			return net.DefaultResolver.LookupNetIP(ctx, "ip", host)
		}
	}
	return f, user.Do(func() error {
		if os.Geteuid() == os.Getuid() {
			return nil
		}
		f.Credential = &syscall.Credential{Uid: uint32(os.Geteuid()), Gid: uint32(os.Getegid())}
		groups, err := os.Getgroups()
		for _, g := range groups {
			f.Credential.Groups = append(f.Credential.Groups, uint32(g))
		}
		return err
	})
}

func writeNewPolicy(path string, doc []byte) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s exists, and was left as it is: name a new file", path)
	} else if err != nil {
		return fmt.Errorf("write the policy: %w", err)
	}
	_, err = f.Write(doc)
	if err = errors.Join(err, f.Close()); err != nil {
		return errors.Join(fmt.Errorf("write the policy: %w", err), os.Remove(path))
	}
	return nil
}
