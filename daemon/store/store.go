// Package store keeps an installation's records and journals in SQLite, or a fleet's in
// PostgreSQL, and has all of the SQL. Several processes may have it open at once.
package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
	"modernc.org/sqlite"

	"glovebox/internal/filelock"
)

// FileName is the database's name in the state directory.
const FileName = "glovebox.db"

// Store is an open database.
type Store struct {
	// read serves queries, several at a time. One whose text a caller can vary goes to varied.
	read, varied querier
	// pg is set for PostgreSQL, and the fields after it for SQLite.
	pg *postgres

	readers *readers
	// write has one connection, so this process's writers wait in queue and not
	// in SQLite's busy handler, which sleeps.
	write    *sql.DB
	queue    writeQueue
	prepared [len(statements)]*sql.Stmt
	dir      string
	// beforeCommit lets a test count commits, hold one up or slow them all.
	beforeCommit func()
}

// Open opens or creates the SQLite store in dir and brings it to the current format.
// It refuses a newer format without changing it.
func Open(ctx context.Context, dir string) (*Store, error) {
	if err := os.MkdirAll(dir, 0o711); err != nil {
		return nil, fmt.Errorf("create the state directory: %w", err)
	}
	// The switch to WAL ignores the busy timeout, so openers take turns.
	lock, err := filelock.Acquire(ctx, filepath.Join(dir, "store.lock"), filelock.Exclusive)
	if err != nil {
		return nil, fmt.Errorf("open the store: %w", err)
	}
	defer lock.Release()
	path := filepath.Join(dir, FileName)
	// SQLite gives its side files the database's mode. Closing any descriptor
	// of a database drops the process's locks on it, hence mknod.
	if err := unix.Mknod(path, unix.S_IFREG|0o600, 0); err != nil && !errors.Is(err, unix.EEXIST) {
		return nil, fmt.Errorf("create the store %s: %w", path, err)
	}
	// A copy that was restored from a backup may have any mode.
	for _, name := range []string{path, path + "-wal", path + "-shm"} {
		if err := os.Chmod(name, 0o600); err != nil && !errors.Is(err, unix.ENOENT) {
			return nil, fmt.Errorf("make the store private: %w", err)
		}
	}
	// fsync also stores the log's time, and so waits for the file system's own journal,
	// behind whatever a snapshot is writing. A commit is as durable without that.
	if _, err := sqlite.Fdatasync(true); err != nil {
		return nil, fmt.Errorf("open the store: %w", err)
	}
	spendReserve(dir)
	s := &Store{dir: dir, readers: &readers{}}
	s.write, err = connect(path, 1, "_txlock=immediate&_pragma=synchronous(FULL)&_pragma=foreign_keys(1)&_pragma=secure_delete(FAST)&_pragma=journal_size_limit(16777216)")
	if err != nil {
		return nil, err
	}
	if s.readers.DB, err = connect(path, 4, "_pragma=query_only(1)"); err != nil {
		return nil, errors.Join(err, s.write.Close())
	}
	s.read, s.varied = s.readers, s.readers.DB
	if err = s.migrate(ctx, schema); err == nil {
		err = s.prepare(ctx)
	}
	if err == nil {
		err = s.indexOldSteps(ctx)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("open the store %s: %w", path, typed(err)), s.Close())
	}
	s.enableShrinking(ctx)
	return s, nil
}

func connect(path string, conns int, options string) (*sql.DB, error) {
	dsn := url.URL{Scheme: "file", Path: path, RawQuery: "_pragma=busy_timeout(60000)&" + options}
	db, err := sql.Open("sqlite", dsn.String())
	if err != nil {
		return nil, fmt.Errorf("open the store %s: %w", path, err)
	}
	db.SetMaxOpenConns(conns)
	db.SetMaxIdleConns(conns)
	return db, nil
}

// Close closes the store.
func (s *Store) Close() error {
	if s.pg != nil {
		return s.pg.close()
	}
	return errors.Join(s.readers.Close(), s.write.Close())
}
