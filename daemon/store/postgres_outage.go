package store

import (
	"context"
	"database/sql/driver"
	"errors"
	"io"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"glovebox/daemon/fault"
	"glovebox/internal/wait"
)

// retryPeriod spaces the tries at a database that is away.
const retryPeriod = 250 * time.Millisecond

// outage lets calls wait out a restart or a failover of the database.
type outage struct {
	patience time.Duration

	mu sync.Mutex // guards the fields below
	// since is zero while the database answers. Otherwise cause is from the last try, which ended at latest.
	since, latest time.Time
	cause         error
	// final is set by giveUp.
	final error
}

func (o *outage) giveUp(cause error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.final = cause
}

// retry calls try until the database has answered it. Once an outage is older than the patience,
// calls fail at once, but for one now and then that looks for its end.
func (o *outage) retry(ctx context.Context, try func() error) error {
	for {
		if err := o.refusal(); err != nil {
			return err
		}
		err := try()
		if ctx.Err() != nil || !o.note(err) {
			return err
		}
		if err := o.refusal(); err != nil {
			return err
		}
		if err := wait.Sleep(ctx, retryPeriod); err != nil {
			return err
		}
	}
}

func (o *outage) refusal() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.final == nil && !o.since.IsZero() && time.Since(o.since) >= o.patience && time.Since(o.latest) < retryPeriod {
		return databaseDown(o.cause)
	}
	return o.final
}

// note reports whether err is the database's absence.
func (o *outage) note(err error) (away bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !isAway(err) {
		o.since = time.Time{}
		return false
	}
	// Nothing is known of the time in which no one tried.
	if time.Since(o.latest) > 2*silenceTimeout || o.since.IsZero() {
		o.since = time.Now()
	}
	o.latest, o.cause = time.Now(), err
	return true
}

func databaseDown(cause error) error {
	if errors.Is(cause, fault.DatabaseDown) {
		return cause
	}
	return fault.DatabaseDown.Wrap(cause, "the fleet's database does not answer: call again once it is back")
}

// isAway tells a connection's failure, or a server that is going or coming, from an answer.
func isAway(err error) bool {
	if err == nil || errors.As(err, new(*fault.Error)) {
		return errors.Is(err, fault.DatabaseDown)
	}
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		const shutdown, tooManyClients, readOnly, idleInTransaction = "57P", "53300", "25006", "25P03"
		return strings.HasPrefix(e.Code, "08") || strings.HasPrefix(e.Code, shutdown) || e.Code == tooManyClients || e.Code == readOnly || e.Code == idleInTransaction
	}
	return errors.As(err, new(*pgconn.ConnectError)) || errors.As(err, new(*net.OpError)) ||
		errors.Is(err, driver.ErrBadConn) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, pgconn.ErrConnClosed)
}

// hasCode reports whether err is PostgreSQL's, with this SQLSTATE.
func hasCode(err error, code string) bool {
	e, ok := errors.AsType[*pgconn.PgError](err)
	return ok && e.Code == code
}

const deadlockCode, uniqueViolationCode = "40P01", "23505"
