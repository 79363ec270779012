package front

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
)

func TestBadKeysAreSlowedByAddressAndLogged(t *testing.T) {
	var log strings.Builder
	b, now := newBadKeys(hclog.New(&hclog.LoggerOptions{Output: &log})), time.Now()
	for i := range badKeyBurst {
		if d := b.delay(fmt.Sprintf("[2001:db8::%x]:1", i), now); d != 0 {
			t.Fatalf("refusal %d waits %s", i, d)
		}
	}
	if d := b.delay("[2001:db8::ffff]:2", now); d != time.Second/badKeysPerSecond {
		t.Errorf("the next waits %s", d)
	}
	for range 1000 {
		b.delay("[2001:db8::1]:1", now)
	}
	for _, c := range []struct {
		from        string
		after, want time.Duration
	}{{"[2001:db8::1]:1", 0, maxBadKeyDelay}, {"192.0.2.1:1", 0, 0}, {"[2001:db8::1]:1", 2 * maxBadKeyDelay, 0}} {
		if d := b.delay(c.from, now.Add(c.after)); d != c.want {
			t.Errorf("%+v waits %s", c, d)
		}
	}
	if lines := strings.Count(log.String(), "a key was refused: from=2001:db8::"); lines < 10 || lines > 100 {
		t.Errorf("%d lines were logged", lines)
	}
}
