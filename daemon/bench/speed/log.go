package speed

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"glovebox/jailer"
)

// daemonLog follows a daemon's debug log, which says what the API does not: the
// time of each step, and what each VM was started from.
type daemonLog struct {
	ended chan struct{}

	mu      sync.Mutex // guards the fields below
	changed chan struct{}
	ready   bool
	// pooled lists the ids that the pool's VMs will have as sessions.
	pooled []string
	steps  []loggedStep
	vms    []startedVM
	// otherOutput is what was not a log line, such as the error that ended it.
	otherOutput string
	poolFault   string
}

type loggedStep struct {
	phase
	end time.Time
}

type startedVM struct {
	Time   time.Time   `json:"@timestamp"`
	PID    int         `json:"pid"`
	VMMDir string      `json:"vmm_dir"`
	Spec   jailer.Spec `json:"spec"`
	// TemplateDisk goes with Spec.Snapshot, when that is a template's.
	TemplateDisk string `json:"template_disk"`
}

type logLine struct {
	startedVM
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
		l.otherOutput += string(text)
	case line.Message == "ready":
		l.ready = true
	case line.Message == "step":
		l.steps = append(l.steps, loggedStep{phase{line.Step, line.Took}, line.Time})
	case line.Message == "a VM is ready in the pool":
		l.pooled = append(l.pooled, line.Session)
	case line.Message == "started a VM" && !line.Spec.Template:
		l.vms = append(l.vms, line.startedVM)
	case line.Message == "the pool was not filled":
		l.poolFault = line.Error
	}
	close(l.changed)
	l.changed = make(chan struct{})
}

// await blocks until done, which runs under mu, returns true.
func (l *daemonLog) await(ctx context.Context, done func() bool) error {
	for ended := false; ; {
		l.mu.Lock()
		ok, changed, otherOutput, poolFault := done(), l.changed, l.otherOutput, l.poolFault
		l.mu.Unlock()
		switch {
		case ok:
			return nil
		case ended:
			return fmt.Errorf("the benchmark's daemon ended: %.2000s", otherOutput)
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

// awaitVMs returns the n VMs whose start ended after since.
func (l *daemonLog) awaitVMs(ctx context.Context, since time.Time, n int) (vms []startedVM, err error) {
	// The lines are written before the calls return, but may not have been read.
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	err = l.await(ctx, func() bool {
		vms = slices.DeleteFunc(slices.Clone(l.vms), func(vm startedVM) bool { return vm.Time.Before(since) })
		return len(vms) >= n
	})
	if len(vms) != n {
		return nil, errors.Join(fmt.Errorf("the daemon logged %d VMs for %d sessions", len(vms), n), err)
	}
	return vms, nil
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
