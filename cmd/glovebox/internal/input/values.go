package input

import (
	"errors"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"google.golang.org/protobuf/types/known/durationpb"
)

// Size is a flag. As for Docker and QEMU, every unit is a power of 1024.
type Size uint64

var sizeSyntax = regexp.MustCompile(`^(\d+(?:\.\d+)?) ?(?:([kmgt])i?)?b?$`)

func (s *Size) Set(text string) error {
	if parts := sizeSyntax.FindStringSubmatch(strings.ToLower(text)); parts != nil {
		n, _ := strconv.ParseFloat(parts[1], 64)
		if parts[2] != "" {
			n *= float64(uint64(1) << (10 * (1 + strings.Index("kmgt", parts[2]))))
		}
		if n >= 1<<20 && n < 1<<60 {
			*s = Size(n)
			return nil
		}
	}
	return errors.New("write a size of at least 1M with its unit, such as 512M or 2GiB")
}

func (s *Size) Type() string { return "SIZE" }

func (s *Size) String() string {
	if *s == 0 {
		return ""
	}
	return humanize.IBytes(uint64(*s))
}

// Duration is a flag. A bare number is seconds, as for timeout(1).
type Duration time.Duration

func (t *Duration) Set(text string) error {
	d, err := time.ParseDuration(text)
	if err != nil {
		d, err = time.ParseDuration(text + "s")
	}
	if days, ok := strings.CutSuffix(text, "d"); ok {
		d, err = time.ParseDuration(days + "h")
		d = 24 * min(d, 4000*time.Hour)
	}
	if err != nil || d < 0 || d > 10*365*24*time.Hour {
		return errors.New("write a time such as 90s, 15m, 2h or 7d")
	}
	*t = Duration(d)
	return nil
}

func (t *Duration) Type() string { return "TIME" }

func (t *Duration) String() string {
	if *t == 0 {
		return ""
	}
	return time.Duration(*t).String()
}

// Proto is nil for zero, which leaves the default to the server.
func (t *Duration) Proto() *durationpb.Duration {
	if *t == 0 {
		return nil
	}
	return durationpb.New(time.Duration(*t))
}
