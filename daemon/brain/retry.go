package brain

import (
	"errors"
	"fmt"
	"math/bits"
	"math/rand/v2"
	"slices"
	"time"

	"glovebox/daemon/brain/provider"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	// maxAttempts bounds the failures that waiting may never cure.
	maxAttempts = 8
	maxBackoff  = time.Minute
	// maxCauses is how many different failures of one turn are each journaled.
	maxCauses = 6
)

// retries paces the attempts at one turn.
type retries struct {
	model   string
	backoff time.Duration
	// answered means that the provider has worked in this run.
	answered bool

	attempts, doubtful int
	last               string
	journaled          []string
}

// after returns how long to wait and what to journal, if anything, or else why
// the run ends. An overload, or an outage of a provider that has worked, is
// waited out until the run's deadline. A wrong URL and a stream that keeps
// breaking are not.
func (r *retries) after(failed *provider.Error) (wait time.Duration, news string, _ error) {
	r.attempts, r.last = r.attempts+1, failed.Text
	if !failed.Temporary {
		return 0, "", failure("%s: %s", r.model, failed.Text)
	}
	if outage := r.answered && !failed.MidStream; !failed.Overloaded && !outage {
		if r.doubtful++; r.doubtful == maxAttempts {
			return 0, "", failure("%s failed %d times, last with: %s", r.model, r.attempts, failed.Text)
		}
	}
	wait = min(r.backoff<<min(r.attempts-1, 6), maxBackoff)
	wait = max(wait-rand.N(wait/4), failed.RetryAfter)

	fresh := len(r.journaled) < maxCauses && !slices.Contains(r.journaled, failed.Text)
	if fresh {
		r.journaled = append(r.journaled, failed.Text)
	}
	if doubled := bits.OnesCount(uint(r.attempts)) == 1; fresh || doubled || wait > 10*maxBackoff {
		news = fmt.Sprintf("%s: %s. Attempt %d follows in %s.", r.model, failed.Text, r.attempts+1, wait.Round(100*time.Millisecond))
	}
	return wait, news, nil
}

// withLastFailure adds the provider's last failure to a deadline that it caused.
func (r *retries) withLastFailure(cause error) error {
	var e *ending
	if r.attempts == 0 || !errors.As(cause, &e) || e.reason != v1.RunEndReason_RUN_END_REASON_TIME_BUDGET {
		return cause
	}
	return endWith(e.reason, "%s while %s kept failing, last with: %s", e.detail, r.model, r.last)
}
