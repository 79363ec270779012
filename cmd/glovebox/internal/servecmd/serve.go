// Package servecmd has `glovebox serve`, and the engine that other commands run
// in their own process. It is the only package here that links the daemon.
package servecmd

import (
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"

	"glovebox/cmd/glovebox/internal/app"
	"glovebox/daemon"
	"glovebox/daemon/config"
)

// serveFlag overrides one key of the config file.
type serveFlag struct {
	name, usage string
	set         func(text []byte) error
}

func serveFlags(c *config.Config) []serveFlag {
	file := func(p *config.Path) func([]byte) error {
		return func(text []byte) error {
			path, err := filepath.Abs(string(text))
			*p = config.Path(path)
			return err
		}
	}
	return []serveFlag{
		{"listen", "also serve the API on `HOST:PORT`, to callers with a key", c.API.Listen.UnmarshalText},
		{"tls-cert", "the TLS certificate `FILE`, needed beyond loopback", file(&c.API.TLSCert)},
		{"tls-key", "the TLS key `FILE`", file(&c.API.TLSKey)},
		{"http-listen", "serve the console, and the API as HTTP and JSON, on `HOST:PORT`", c.HTTP.Listen.UnmarshalText},
		{"ingress-listen", "serve the links to sessions' ports on `HOST:PORT`", c.Ingress.Listen.UnmarshalText},
		{"ingress-domain", "the `DOMAIN` that links are under (default localhost)", c.Ingress.Domain.UnmarshalText},
		{"mcp-listen", "serve MCP over HTTP on `HOST:PORT`", c.MCP.Listen.UnmarshalText},
		{"e2b-listen", "serve the E2B-compatible API on `HOST:PORT`", c.E2B.Listen.UnmarshalText},
		{"metrics-listen", "serve Prometheus metrics on `HOST:PORT`", c.Metrics.Listen.UnmarshalText},
		{"socket-group", "give this Unix `GROUP` a tenant's rights on the socket", func(text []byte) error { c.Socket.Group = string(text); return nil }},
		{"role", "be a fleet's replica or host: a `ROLE`, api or host", c.Fleet.Role.UnmarshalText},
		{"name", "this member's `NAME` in a fleet (default the host name)", func(text []byte) error { c.Fleet.Name = string(text); return nil }},
		{"advertise", "the `HOST:PORT` at which a fleet's other members reach this one", c.Fleet.Advertise.UnmarshalText},
		{"log-level", "a `LEVEL`: debug, info, warn or error", c.Log.Level.UnmarshalText},
		{"log-format", "a `FORMAT`: text or json", c.Log.Format.UnmarshalText},
	}
}

// Serve makes `glovebox serve`.
func Serve(a *app.App) *cobra.Command {
	var check bool
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the daemon",
		Long: "Run the daemon. Its sessions keep running while it is stopped, and it takes them up again when it starts.\n" +
			"Flags override the config file.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			settings := a.Settings()
			for _, f := range serveFlags(&settings) {
				if flag := cmd.Flag(f.name); flag.Changed {
					if err := f.set([]byte(flag.Value.String())); err != nil {
						return fmt.Errorf("--%s: %w", f.name, err)
					}
				}
			}
			if check {
				return checkSettings(cmd, settings)
			}
			return serve(cmd, settings)
		},
	}
	for _, f := range serveFlags(new(config.Config)) {
		cmd.Flags().String(f.name, "", f.usage)
	}
	cmd.Flags().BoolVar(&check, "check", false, "check the settings, print them, and exit")
	return cmd
}

func checkSettings(cmd *cobra.Command, settings config.Config) error {
	if err := daemon.Check(settings); err != nil {
		return err
	}
	text, err := settings.YAML()
	if err == nil {
		_, err = cmd.OutOrStdout().Write(text)
	}
	return err
}

func serve(cmd *cobra.Command, settings config.Config) error {
	ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGTERM, os.Interrupt)
	defer stop()
	go func() {
		<-ctx.Done()
		stop() // a second signal ends the process at once, which loses no session
	}()
	// A closed terminal or log pipe must not stop the daemon. Unlike Ignore,
	// Notify is not inherited by the VMMs.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP, syscall.SIGPIPE)
	return daemon.Run(ctx, daemon.Options{Config: settings, Mode: daemon.Serving, Logger: newLogger(settings)})
}

func newLogger(settings config.Config) hclog.Logger {
	return hclog.New(&hclog.LoggerOptions{Name: "glovebox", Level: hclog.LevelFromString(string(settings.Log.Level)), JSONFormat: settings.Log.Format == "json"})
}
