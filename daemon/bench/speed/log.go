package speed

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"sync"
	"time"

	"glovebox/daemon/session"
)

// daemonLog follows a daemon's debug log, which has the time of each step.
type daemonLog struct {
	ended chan struct{}

	mu      sync.Mutex // guards the fields below
	changed chan struct{}
	ready   bool
	// pooled lists the ids that the pool's VMs will have as sessions.
	pooled []string
	steps  []loggedStep
	// complaint is what was not a log line, such as the error that ended it.
	complaint string
	poolFault string
}

type loggedStep struct {
	phase
	end time.Time
}

type logLine struct {
	Time    time.Time     `json:"@timestamp"`
	Message string        `json:"@message"`
	Step    string        `json:"step"`
	Took    time.Duration `json:"took"`
	Session string        `json:"session"`
	Error   string        `json:"error"`
}

func followLog(r io.Reader) *daemonLog {
	l := &daemonLog{ended: make(chan struct{}), changed: make(chan struct{})}
	go func() {
		defer close(l.ended)
		for lines := bufio.NewReader(r); ; {
			text, err := lines.ReadBytes('\n')
			if err != nil {
				return
			}
			l.add(text)
		}
	}()
	return l
}

func (l *daemonLog) add(text []byte) {
	var line logLine
	err := json.Unmarshal(text, &line)
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case err != nil:
		l.complaint += string(text)
	case line.Message == "ready":
		l.ready = true
	case line.Message == session.LogStep:
		l.steps = append(l.steps, loggedStep{phase{line.Step, line.Took}, line.Time})
	case line.Message == session.LogPooled:
		l.pooled = append(l.pooled, line.Session)
	case line.Message == session.LogPoolFailed:
		l.poolFault = line.Error
	}
	close(l.changed)
	l.changed = make(chan struct{})
}

// await blocks until done, which runs under mu, returns true.
func (l *daemonLog) await(ctx context.Context, done func() bool) error {
	for ended := false; ; {
		l.mu.Lock()
		ok, changed, complaint, poolFault := done(), l.changed, l.complaint, l.poolFault
		l.mu.Unlock()
		switch {
		case ok:
			return nil
		case ended:
			return fmt.Errorf("the benchmark's daemon ended: %.2000s", complaint)
		case poolFault != "":
			return fmt.Errorf("the pool was not filled: %s", poolFault)
		}
		select {
		case <-changed:
		case <-l.ended:
			ended = true
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// awaitPooled waits until the pool has got its nth VM, and returns its id.
func (l *daemonLog) awaitPooled(ctx context.Context, n int) (id string, err error) {
	err = l.await(ctx, func() bool {
		if len(l.pooled) >= n {
			id = l.pooled[n-1]
		}
		return id != ""
	})
	return id, err
}

// during returns the steps that ended within a sample.
func (l *daemonLog) during(s sample) (phases []phase) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, step := range l.steps {
		if step.end.After(s.start) && step.end.Before(s.start.Add(s.total)) {
			phases = append(phases, step.phase)
		}
	}
	return phases
}
