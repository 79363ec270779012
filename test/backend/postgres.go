package backend

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync/atomic"
	"syscall"

	"github.com/jackc/pgx/v5"
)

// Postgres is a running server.
type Postgres struct {
	server
	programs  string
	address   netip.Addr
	databases atomic.Int64
}

// postgresPrograms finds Debian's, which are not on PATH.
func postgresPrograms() (dir string, err error) {
	found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb") // the pattern is valid
	if path, err := exec.LookPath("initdb"); err == nil {
		found = append(found, path)
	}
	if len(found) == 0 {
		return "", errors.New("PostgreSQL's server is not installed: run `make fleet-servers`")
	}
	path, err := filepath.EvalSymlinks(found[len(found)-1])
	return filepath.Dir(path), err
}

// StartPostgres makes a new cluster. It has a Unix socket, and listens at address if that is valid.
// Each setting is NAME=VALUE.
func StartPostgres(at Place, address netip.Addr, settings ...string) (*Postgres, error) {
	programs, err := postgresPrograms()
	if err != nil {
		return nil, err
	}
	// It refuses to run as root.
	var user *syscall.Credential
	if err = os.Mkdir(at.Dir, 0o755); err == nil && os.Geteuid() == 0 {
		const nobody = 65534
		user, err = &syscall.Credential{Uid: nobody, Gid: nobody}, os.Chown(at.Dir, nobody, nobody)
	}
	if err != nil {
		return nil, err
	}
	command := func(name string, args ...string) *exec.Cmd {
		cmd := exec.Command(filepath.Join(programs, name), append(args, "-D", "data")...)
		cmd.Dir, cmd.Env, cmd.SysProcAttr = at.Dir, []string{}, &syscall.SysProcAttr{Credential: user, Setsid: true, Pdeathsig: syscall.SIGQUIT}
		return cmd
	}
	if out, err := command("initdb", "--no-sync", "--no-locale", "--encoding=UTF8", "--auth=trust", "--username=glovebox").CombinedOutput(); err != nil {
		return nil, fmt.Errorf("initdb: %w\n%s", err, out)
	}
	if err := os.WriteFile(filepath.Join(at.Dir, "data", "pg_hba.conf"), []byte("local all all trust\nhost all all all trust\n"), 0o600); err != nil {
		return nil, err
	}
	args := []string{"-k", at.Dir, "-c", "listen_addresses="}
	if address.IsValid() {
		args[3] += address.String()
	}
	for _, setting := range settings {
		args = append(args, "-c", setting)
	}
	p := &Postgres{programs: programs, address: address}
	p.server = server{
		Place: at, stop: syscall.SIGQUIT, command: func() *exec.Cmd { return command("postgres", slices.Clone(args)...) },
		ready: func(ctx context.Context) error { return p.Exec(ctx, "postgres", "SELECT 1") },
	}
	return p, p.Restart()
}

// SocketURL is a database's URL from any network of this machine.
func (p *Postgres) SocketURL(database string) string {
	return "postgres://glovebox@/" + database + "?host=" + p.Dir
}

// URL is a database's at the server's address.
func (p *Postgres) URL(database string) string {
	return "postgres://glovebox@" + p.address.String() + "/" + database + "?sslmode=disable"
}

// Exec runs a statement, and scans the row that it returns into dest, if there is any.
func (p *Postgres) Exec(ctx context.Context, database, statement string, dest ...any) error {
	conn, err := pgx.Connect(ctx, p.SocketURL(database))
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	if len(dest) > 0 {
		return conn.QueryRow(ctx, statement).Scan(dest...)
	}
	_, err = conn.Exec(ctx, statement)
	return err
}

// Client returns a command of one of the server's own programs, such as pg_dump.
func (p *Postgres) Client(name string, args ...string) *exec.Cmd {
	return exec.Command(filepath.Join(p.programs, name), args...)
}

// NewDatabase returns the name of an empty one.
func (p *Postgres) NewDatabase(ctx context.Context) (string, error) {
	name := fmt.Sprint("fleet", p.databases.Add(1))
	return name, p.Exec(ctx, "postgres", "CREATE DATABASE "+name)
}
