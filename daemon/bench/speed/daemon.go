package speed

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"glovebox/daemon/config"
	"glovebox/daemon/storage"
	"glovebox/internal/transport"
	v1 "glovebox/proto/glovebox/v1"
)

// daemon is a `glovebox serve` with a state directory of its own.
type daemon struct {
	cmd       *exec.Cmd
	log       *daemonLog
	conn      *grpc.ClientConn
	sessions  v1.SessionServiceClient
	processes v1.ProcessServiceClient
	snapshots v1.SnapshotServiceClient
}

// daemonConfig keeps only what decides the VM. It has no port and no proxy.
func daemonConfig(o Options, dir string, poolSize int) config.Config {
	c, from := config.Default(), o.Config
	c.StateDir, c.PoolSize = config.Path(dir), poolSize
	c.AssetsDir, c.VMM, c.Agent, c.Kernel = from.AssetsDir, from.VMM, from.Agent, from.Kernel
	c.CgroupParent, c.BootTimeout, c.Retention.Templates = from.CgroupParent, from.BootTimeout, from.Retention.Templates
	c.FullSnapshots = from.FullSnapshots
	c.Defaults = config.Defaults{
		Image: from.Defaults.Image, VCPUs: from.Defaults.VCPUs, Memory: from.Defaults.Memory, Disk: from.Defaults.Disk,
		Lifetime: config.Duration(24 * time.Hour),
	}
	// Idle sessions use a small part of what they reserve.
	c.Limits = from.Limits
	c.Limits.VCPUs, c.Limits.Memory, c.Limits.Disk = 1<<16, 1<<48, 1<<48
	c.Log = config.Log{Level: "debug", Format: "json"}
	return c
}

// startDaemon returns the daemon, for its caller to close, even with an error.
func (b *bench) startDaemon(ctx context.Context, name string, poolSize int) (*daemon, error) {
	dir := filepath.Join(b.dir, name)
	settings, err := daemonConfig(b.Options, dir, poolSize).YAML()
	if err == nil {
		err = os.WriteFile(dir+".yaml", settings, 0o600)
	}
	if err == nil && b.disks != b.dir {
		err = storage.Lend(filepath.Join(b.disks, name), dir)
	}
	if err != nil {
		return nil, err
	}
	d := &daemon{cmd: exec.Command(b.Binary, "serve", "--config", dir+".yaml")}
	d.cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "OPENAI_BASE_URL=" + b.modelURL}
	// Ctrl-C must not reach it: it has sessions to kill first.
	d.cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGTERM}
	stderr, err := d.cmd.StderrPipe()
	if err != nil {
		return nil, err
	}
	d.log = followLog(stderr)
	started := make(chan error)
	go func() {
		// The parent-death signal follows this thread.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		started <- d.cmd.Start()
		<-d.log.ended
	}()
	if err := <-started; err != nil {
		return nil, fmt.Errorf("start the daemon: %w", err)
	}
	if err := d.log.await(ctx, func() bool { return d.log.ready }); err != nil {
		return d, err
	}
	d.conn, err = grpc.NewClient("passthrough:///glovebox", append(transport.ClientOptions(),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			return transport.DialSocket(ctx, filepath.Join(dir, transport.SocketName))
		}))...)
	if err != nil {
		return d, err
	}
	d.sessions, d.processes = v1.NewSessionServiceClient(d.conn), v1.NewProcessServiceClient(d.conn)
	d.snapshots = v1.NewSnapshotServiceClient(d.conn)
	return d, d.killAll(ctx)
}

func (d *daemon) close() (err error) {
	if d == nil {
		return nil
	}
	if d.conn != nil {
		err = errors.Join(d.killAll(context.Background()), d.conn.Close())
	}
	_ = d.cmd.Process.Signal(syscall.SIGTERM) // it may have ended
	<-d.log.ended
	// The end of a daemon that never got ready has been reported.
	if waitErr := d.cmd.Wait(); waitErr != nil && d.conn != nil {
		err = errors.Join(err, fmt.Errorf("stop the daemon: %w", waitErr))
	}
	return err
}

func (d *daemon) create(ctx context.Context) (id string, err error) {
	reply, err := d.sessions.CreateSession(ctx, &v1.CreateSessionRequest{})
	return reply.GetSession().GetId(), err
}

// createAndRun makes the idle session that a measure starts from.
func (d *daemon) createAndRun(ctx context.Context) (id string, err error) {
	if id, err = d.create(ctx); err != nil {
		return "", err
	}
	return id, runTrue(ctx, d.processes, id)
}

func (d *daemon) pause(ctx context.Context, id string) error {
	_, err := d.sessions.PauseSession(ctx, &v1.PauseSessionRequest{SessionId: id})
	return err
}

func (d *daemon) kill(ctx context.Context, ids ...string) error {
	return parallel(len(ids), func(i int) error {
		_, err := d.sessions.KillSession(ctx, &v1.KillSessionRequest{SessionId: ids[i]})
		return err
	})
}

func (d *daemon) killAll(ctx context.Context) error {
	for {
		page, err := d.sessions.ListSessions(ctx, &v1.ListSessionsRequest{})
		if err != nil || len(page.Sessions) == 0 {
			return err
		}
		if err := d.kill(ctx, idsOf(page.Sessions)...); err != nil {
			return err
		}
	}
}

func idsOf(sessions []*v1.Session) (ids []string) {
	for _, s := range sessions {
		ids = append(ids, s.Id)
	}
	return ids
}

func runTrue(ctx context.Context, processes v1.ProcessServiceClient, session string) error {
	return run(ctx, processes, session, "true")
}

// run returns at the command's exit. A guest agent takes no session.
func run(ctx context.Context, processes v1.ProcessServiceClient, session string, argv ...string) error {
	request := &v1.AttachProcessRequest{SessionId: session, ProcessId: newID(), Spec: &v1.ProcessSpec{Argv: argv}}
	stream, err := processes.AttachProcess(ctx, request)
	for err == nil {
		var reply *v1.AttachProcessResponse
		if reply, err = stream.Recv(); reply.GetExit() == nil {
			continue
		}
		go stream.Recv() //nolint:errcheck // this frees the stream, off the clock
		if code := reply.GetExit().GetCode(); code != 0 {
			return fmt.Errorf("%q exited with status %d", argv, code)
		}
		return nil
	}
	if errors.Is(err, io.EOF) {
		return fmt.Errorf("%q gave no exit status", argv)
	}
	return err
}
