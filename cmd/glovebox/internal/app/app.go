// Package app is what every command starts from: the global flags, the config
// file, and the connection to a daemon. It does not link the engine.
package app

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	"glovebox/daemon/config"
	"glovebox/internal/version"
)

// App holds the flags that every command takes.
type App struct {
	StateDir, AssetsDir string
	VMM, Kernel         string
	Server              string
	JSON                bool

	// OpenLocal runs the daemon's services in this process, with no engine if
	// storeOnly, and connects to them as the operator. done closes both.
	OpenLocal func(ctx context.Context, c config.Config, storeOnly bool, options ...grpc.DialOption) (conn *grpc.ClientConn, done func() error, err error)

	// configPath is empty for the default file, which may be absent.
	configPath string
	config     config.Config
}

// Root returns the `glovebox` command. The flags are set once it runs.
func (a *App) Root(commands ...func(*App) *cobra.Command) *cobra.Command {
	root := &cobra.Command{
		Use:               "glovebox",
		Short:             "Run an AI agent's tool calls in a jailed microVM",
		Version:           version.Version,
		SilenceUsage:      true,
		SilenceErrors:     true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error { return a.configure(cmd) },
	}
	root.SetFlagErrorFunc(func(c *cobra.Command, err error) error {
		return fmt.Errorf("%w; see `%s --help`", err, c.CommandPath())
	})
	f := root.PersistentFlags()
	fromEnv := func(p *string, name, variable, fallback, usage string) {
		f.StringVar(p, name, cmp.Or(os.Getenv(variable), fallback), usage+" [$"+variable+"]")
	}
	fromEnv(&a.StateDir, "state-dir", "GLOVEBOX_STATE_DIR", "/var/lib/glovebox/state", "records, journal, jails and the API socket")
	fromEnv(&a.AssetsDir, "assets-dir", "GLOVEBOX_ASSETS_DIR", config.DefaultAssetsDir, "kernel, images and templates")
	fromEnv(&a.VMM, "vmm", "GLOVEBOX_VMM", "auto", "auto, firecracker or qemu")
	fromEnv(&a.Kernel, "kernel", "GLOVEBOX_KERNEL", "", "a guest kernel to use in place of Debian's")
	fromEnv(&a.Server, "server", "GLOVEBOX_SERVER", "", "a daemon's socket path or HOST:PORT")
	fromEnv(&a.configPath, "config", "GLOVEBOX_CONFIG", "", "the config file (default "+config.DefaultPath+")")
	f.BoolVar(&a.JSON, "json", false, "print data as JSON")
	for _, build := range commands {
		root.AddCommand(build(a))
	}
	return root
}

// configure takes from the config file what no flag or variable has set.
func (a *App) configure(cmd *cobra.Command) (err error) {
	if a.config, err = config.Load(a.configPath); err != nil {
		return err
	}
	fill := func(p *string, flag, variable, value string) {
		if value != "" && !cmd.Flag(flag).Changed && os.Getenv(variable) == "" {
			*p = value
		}
	}
	fill(&a.StateDir, "state-dir", "GLOVEBOX_STATE_DIR", string(a.config.StateDir))
	fill(&a.AssetsDir, "assets-dir", "GLOVEBOX_ASSETS_DIR", string(a.config.AssetsDir))
	fill(&a.VMM, "vmm", "GLOVEBOX_VMM", string(a.config.VMM))
	fill(&a.Kernel, "kernel", "GLOVEBOX_KERNEL", string(a.config.Kernel))
	return a.check()
}

// Settings is the config file under the flags that every command takes.
func (a *App) Settings() config.Config {
	c := a.config
	c.StateDir, c.AssetsDir, c.VMM = config.Path(a.StateDir), config.Path(a.AssetsDir), config.VMM(a.VMM)
	c.Kernel = config.Path(a.Kernel)
	return c
}

func (a *App) check() (err error) {
	if a.VMM != "auto" && a.VMM != "firecracker" && a.VMM != "qemu" {
		return fmt.Errorf("--vmm %q is not known: use auto, firecracker or qemu", a.VMM)
	}
	if a.StateDir, err = filepath.Abs(a.StateDir); err != nil {
		return err
	}
	a.AssetsDir, err = filepath.Abs(a.AssetsDir)
	return err
}
