// Package hostcmd has the commands that prepare and check this host: setup and doctor.
package hostcmd

import (
	"fmt"
	"os/exec"

	"github.com/spf13/cobra"

	"glovebox/cmd/glovebox/internal/app"
	"glovebox/cmd/glovebox/internal/input"
	"glovebox/cmd/glovebox/internal/interrupt"
	"glovebox/cmd/glovebox/internal/output"
	"glovebox/daemon/storage"
	"glovebox/images"
	"glovebox/internal/units"
)

// Setup makes `glovebox setup`.
func Setup(a *app.App) *cobra.Command {
	var o images.SetupOptions
	var storageSize input.Size
	c := &cobra.Command{
		Use:   "setup",
		Short: "Get the guest kernel, the base image and Firecracker",
		Long: "Get Debian 13's cloud kernel, build the base image, and download Firecracker unless a usable one is\n" +
			"on PATH or --vmm is qemu. It needs root, skips what is already there, and is safe to interrupt.\n\n" +
			"--image dev adds compilers, Node and the usual tools. --image docker adds Docker with Compose, which\n" +
			"`glovebox image build` needs too.\n\n" +
			"--storage gives a state directory without reflinks, as on ext4, an XFS file for disks and snapshots, so\n" +
			"that a fork or a snapshot shares blocks and copies none. Paused and stopped sessions move into it, for which\n" +
			"the daemon must be stopped. A larger size later grows it, at any time.",
		Args: cobra.NoArgs,
		RunE: func(c *cobra.Command, _ []string) error {
			ctx, stop := interrupt.Context(c.Context())
			defer stop()
			if storageSize != 0 {
				if err := storage.Setup(ctx, a.StateDir, uint64(storageSize), c.ErrOrStderr()); err != nil {
					return err
				}
			}
			store, err := images.Open(a.AssetsDir)
			if err != nil {
				return err
			}
			o.Progress, o.SkipFirecracker = c.ErrOrStderr(), a.VMM == "qemu"
			if err := store.Setup(ctx, o); err != nil {
				return err
			}
			return reportSetup(a, c, store, o.Images, storageSize != 0)
		},
	}
	f := c.Flags()
	f.StringArrayVar(&o.Mirrors, "mirror", nil, "a Debian mirror's URL or a sources.list line, in place of mmdebstrap's default (repeatable)")
	f.StringSliceVar(&o.Images, "image", nil, "make the stock image of this `NAME` too: dev or docker (repeatable)")
	f.BoolVar(&o.Refresh, "refresh", false, "rebuild the kernel and the stock images from today's packages")
	f.StringVar(&o.FirecrackerURL, "firecracker-url", "", "another URL for the pinned Firecracker release; the checksum still applies")
	f.StringVar(&o.From, "from", "", "copy the kernel, the stock images and Firecracker from another assets `DIR`, and download nothing")
	f.Var(&storageSize, "storage", "keep disks and snapshots in a preallocated XFS file of this size, such as 100G, where the state directory has no reflinks")
	for _, building := range []string{"mirror", "image", "refresh", "firecracker-url"} {
		c.MarkFlagsMutuallyExclusive("from", building)
	}
	return c
}

func reportSetup(a *app.App, c *cobra.Command, store *images.Store, stock []string, withStorage bool) error {
	kernel, err := store.Kernel()
	if err != nil {
		return err
	}
	base, err := store.Resolve(images.Shared, images.Base)
	if err != nil {
		return err
	}
	firecracker, _, verified, err := store.Firecracker()
	note := firecracker + " (from PATH, not verified to be the release)"
	switch {
	case verified:
		note = firecracker + " (the verified release)"
	case err != nil && a.VMM == "firecracker":
		return err
	case err != nil:
		note = "none; sessions will use QEMU"
		if _, err := exec.LookPath("qemu-system-x86_64"); err != nil {
			fmt.Fprintln(c.ErrOrStderr(), "QEMU is not installed: run `sudo apt-get install -y qemu-system-x86`")
		}
	}
	text := fmt.Sprintf("assets       %s\nkernel       %s\nbase image   %.19s, %s\nfirecracker  %s\n",
		a.AssetsDir, kernel.Release, base.Digest, units.Bytes(base.Size), note)
	for _, name := range stock {
		image, err := store.Stock(name)
		if err != nil {
			return err
		}
		text += fmt.Sprintf("%-12s %.19s, %s\n", name+" image", image.Digest, units.Bytes(image.Size))
	}
	var made *storage.Status
	if withStorage {
		status, err := storage.Describe(a.StateDir)
		if err != nil {
			return err
		}
		made, text = &status, text+"storage      "+describeStorage(a.StateDir, status)+"\n"
	}
	if a.JSON {
		return output.JSON(c.OutOrStdout(), map[string]any{
			"assetsDir": a.AssetsDir, "kernel": kernel.Path, "kernelRelease": kernel.Release,
			"baseImage": base.Digest, "firecracker": firecracker, "firecrackerVerified": verified, "storage": made,
		})
	}
	_, err = fmt.Fprint(c.OutOrStdout(), text)
	return err
}
