package servecmd

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/grpc"

	"glovebox/daemon"
	"glovebox/daemon/config"
)

// OpenLocal runs the daemon's services inside a command, as app.App.OpenLocal.
func OpenLocal(ctx context.Context, c config.Config, storeOnly bool, options ...grpc.DialOption) (*grpc.ClientConn, func() error, error) {
	mode := daemon.InProcess
	if storeOnly {
		mode = daemon.StoreOnly
	}
	// The command's own output has standard error, so only faults are logged.
	level := hclog.LevelFromString(os.Getenv("GLOVEBOX_LOG_LEVEL"))
	if level == hclog.NoLevel {
		level = hclog.Error
	}
	d, err := daemon.Open(ctx, daemon.Options{
		Config: c,
		Mode:   mode,
		Logger: hclog.New(&hclog.LoggerOptions{Name: "glovebox", Level: level}),
		Notice: func(line string) { fmt.Fprintln(os.Stderr, "glovebox:", line) },
	})
	if err != nil {
		return nil, nil, err
	}
	conn, err := d.Operator(options...)
	if err != nil {
		return nil, nil, errors.Join(err, d.Close())
	}
	return conn, func() error { return errors.Join(conn.Close(), d.Close()) }, nil
}
