package transfer

import (
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"glovebox/internal/terminal"
	"glovebox/internal/units"
)

// progress counts the bytes written to it. Once a copy has taken a while, it
// shows them: in place on a terminal, and otherwise in a line now and then.
type progress struct {
	label       string
	done, total uint64
	start, next time.Time
	inPlace     bool
	shown       bool
	printing    sync.Mutex
}

func newProgress(label string) *progress {
	p := &progress{label: label, start: time.Now(), inPlace: terminal.Is(os.Stderr)}
	p.next = p.start.Add(p.interval())
	return p
}

func (p *progress) interval() time.Duration {
	if p.inPlace {
		return 250 * time.Millisecond
	}
	return 10 * time.Second
}

func (p *progress) Write(data []byte) (int, error) {
	p.done += uint64(len(data))
	now := time.Now()
	if now.Before(p.next) {
		return len(data), nil
	}
	p.next = now.Add(p.interval())
	amount := units.Bytes(p.done)
	if p.total >= p.done && p.total > 0 {
		amount += fmt.Sprintf(" of %s (%d%%)", units.Bytes(p.total), 100*p.done/p.total)
	}
	line := fmt.Sprintf("%s: %s, %s/s", p.label, amount, units.Bytes(uint64(float64(p.done)/now.Sub(p.start).Seconds())))
	if p.inPlace {
		line = "\rglovebox: " + line + "\x1b[K"
	} else {
		line = "glovebox: " + line + "\n"
	}
	// A standard error that no one reads must not hold up the copy.
	if p.printing.TryLock() {
		p.shown = p.inPlace
		go func() {
			defer p.printing.Unlock()
			fmt.Fprint(os.Stderr, line)
		}()
	}
	return len(data), nil
}

func (p *progress) clear() {
	if p.shown {
		p.printing.Lock()
		defer p.printing.Unlock()
		fmt.Fprint(os.Stderr, "\r\x1b[K")
	}
}

// count counts what is read from r.
func (p *progress) count(r io.ReadCloser) io.ReadCloser {
	return struct {
		io.Reader
		io.Closer
	}{io.TeeReader(r, p), r}
}
