package store

import (
	"cmp"
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"golang.org/x/sys/unix"
)

const (
	connectTimeout = 3 * time.Second
	// silenceTimeout ends a connection whose peer has stopped answering, at both ends. So it is also
	// how long a member that is cut off within a transaction keeps its locks.
	silenceTimeout = 10 * time.Second
	// MaxPatience is the longest Postgres.Patience.
	MaxPatience = 10 * time.Minute
)

// Postgres says how to reach a fleet's store.
type Postgres struct {
	// URL is as for psql.
	URL string
	// Host is the id of the host that opens it. Only its own sessions' journals take its writes.
	Host string
	// Connections is the most for reads, and again for writes. A lease has one more.
	Connections int
	// Patience is how long into an outage calls still wait for its end.
	Patience time.Duration
}

// postgres is a Store's connections to PostgreSQL.
type postgres struct {
	Postgres
	read, write, lease *sql.DB
	outage             outage
	// shares holds a chan for each tenant that is writing, so that none takes all the connections.
	shares sync.Map
	// These make each write's token in the table commits.
	tokenPrefix string
	lastToken   atomic.Uint64
}

// OpenPostgres opens a fleet's store, and brings it to the current format. It does not wait out an outage.
func OpenPostgres(ctx context.Context, o Postgres) (*Store, error) {
	config, err := pgx.ParseConfig(o.URL)
	if err != nil {
		// The parser's own text may quote a password.
		return nil, errors.New("the database's URL cannot be read: write one such as postgres://glovebox:PASSWORD@db.example.com/glovebox")
	}
	config.ConnectTimeout = cmp.Or(config.ConnectTimeout, connectTimeout)
	config.DialFunc = (&net.Dialer{
		KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: silenceTimeout / 3, Interval: silenceTimeout / 3},
		Control:         boundSilence,
	}).DialContext
	pool := func(size int) *sql.DB {
		db := stdlib.OpenDB(*config)
		db.SetMaxOpenConns(size)
		db.SetMaxIdleConns(size)
		db.SetConnMaxIdleTime(time.Minute)
		return db
	}
	p := &postgres{Postgres: o, read: pool(o.Connections), write: pool(o.Connections), lease: pool(1), tokenPrefix: rand.Text()[:16]}
	s := &Store{pg: p, read: p, varied: p}
	if err := s.migratePostgres(ctx, postgresSchema); err != nil {
		return nil, errors.Join(fmt.Errorf("open the database %s on %s: %w", config.Database, config.Host, err), s.Close())
	}
	p.outage.patience = o.Patience
	return s, nil
}

func boundSilence(network, _ string, raw syscall.RawConn) (err error) {
	if network == "unix" {
		return nil
	}
	controlErr := raw.Control(func(fd uintptr) {
		err = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(silenceTimeout.Milliseconds()))
	})
	return errors.Join(controlErr, err)
}

func (p *postgres) close() error {
	return errors.Join(p.read.Close(), p.write.Close(), p.lease.Close())
}

// InFleet reports whether the store is a fleet's. Only then does it have members, uploads and the like.
func (s *Store) InFleet() bool { return s.pg != nil }

// GiveUp fails the calls that wait for a fleet's database, and all later ones.
func (s *Store) GiveUp(cause error) { s.pg.outage.giveUp(cause) }

func (p *postgres) QueryContext(ctx context.Context, query string, args ...any) (rows *sql.Rows, err error) {
	statement := translate(query)[0]
	if args, err = statement.bind(args); err != nil {
		return nil, err
	}
	err = p.outage.retry(ctx, func() (err error) {
		rows, err = p.read.QueryContext(ctx, statement.text, args...)
		return err
	})
	return rows, err
}
