package main

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"os/signal"
	"syscall"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"glovebox/images"
)

func init() { commands = append(commands, newSetupCommand) }

func newSetupCommand(a *app) *cobra.Command {
	var o images.SetupOptions
	c := &cobra.Command{
		Use:   "setup",
		Short: "Get the guest kernel, the base image and Firecracker",
		Long: "Get Debian 13's cloud kernel, build the base image, and download Firecracker unless a usable one is\n" +
			"on PATH or --vmm is qemu. It needs root, skips what is already there, and is safe to interrupt.",
		Args: cobra.NoArgs,
		RunE: func(c *cobra.Command, _ []string) error {
			ctx, stop := signal.NotifyContext(c.Context(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
			defer stop()
			store, err := images.Open(a.assetsDir)
			if err != nil {
				return err
			}
			o.Progress, o.SkipFirecracker = c.ErrOrStderr(), a.vmm == "qemu"
			if err := store.Setup(ctx, o); err != nil {
				return err
			}
			return a.reportSetup(c, store)
		},
	}
	f := c.Flags()
	f.StringArrayVar(&o.Mirrors, "mirror", nil, "a Debian mirror's URL or a sources.list line, in place of mmdebstrap's default (repeatable)")
	f.BoolVar(&o.Refresh, "refresh", false, "rebuild the kernel and the base image from today's packages")
	f.StringVar(&o.FirecrackerURL, "firecracker-url", "", "another URL for the pinned Firecracker release; the checksum still applies")
	return c
}

func (a *app) reportSetup(c *cobra.Command, store *images.Store) error {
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
	case err != nil && a.vmm == "firecracker":
		return err
	case err != nil:
		note = "none; sessions will use QEMU"
		if _, err := exec.LookPath("qemu-system-x86_64"); err != nil {
			fmt.Fprintln(c.ErrOrStderr(), "QEMU is not installed: run `sudo apt-get install -y qemu-system-x86`")
		}
	}
	if a.json {
		return json.NewEncoder(c.OutOrStdout()).Encode(map[string]any{
			"assetsDir": a.assetsDir, "kernel": kernel.Path, "kernelRelease": kernel.Release,
			"baseImage": base.Digest, "firecracker": firecracker, "firecrackerVerified": verified,
		})
	}
	_, err = fmt.Fprintf(c.OutOrStdout(), "assets       %s\nkernel       %s\nbase image   %.19s, %s\nfirecracker  %s\n",
		a.assetsDir, kernel.Release, base.Digest, humanize.IBytes(uint64(base.Size)), note)
	return err
}
