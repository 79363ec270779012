// Package units reads and prints sizes and lengths of time.
package units

import (
	"fmt"
	"math"
	"regexp"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

// Size is a number of bytes, written as 512MiB or 2GB. As for Docker, every unit is a power of 1024.
type Size int64

// A size has no comma, which could be a decimal mark.
var sizeForm = regexp.MustCompile(`^([0-9]+(?:\.[0-9]+)?) ?(?:([kmgt])i?)?(b?)$`)

func parseSize(text string) (size Size, hasUnit, ok bool) {
	m := sizeForm.FindStringSubmatch(strings.ToLower(text))
	if m == nil {
		return 0, false, false
	}
	number, prefix, b := m[1], m[2], m[3]
	if prefix != "" {
		prefix += "i"
	}
	n, err := humanize.ParseBytes(number + prefix + b)
	return Size(n), prefix+b != "", err == nil && n <= math.MaxInt64
}

// UnmarshalText needs a unit, since 512 could mean bytes or megabytes.
func (s *Size) UnmarshalText(text []byte) error {
	size, hasUnit, ok := parseSize(string(text))
	if !ok || !hasUnit && string(text) != "0" {
		return fmt.Errorf("%.64q is not a size: write a number and a unit, such as 512MiB or 1.5GiB", text)
	}
	*s = size
	return nil
}

// ParseBinarySize also takes a bare number, as bytes, as Docker's and QEMU's flags do.
func ParseBinarySize(text string) (size Size, ok bool) {
	size, _, ok = parseSize(text)
	return size, ok
}

// Exact prints the size in the largest unit that divides it.
func (s Size) Exact() string {
	names := []string{"B", "KiB", "MiB", "GiB", "TiB"}
	for s != 0 && s%1024 == 0 && len(names) > 1 {
		s, names = s/1024, names[1:]
	}
	return fmt.Sprintf("%d %s", s, names[0])
}

// MarshalText is the inverse of UnmarshalText.
func (s Size) MarshalText() ([]byte, error) {
	return []byte(strings.Replace(s.Exact(), " ", "", 1)), nil
}

// Bytes prints a size for a person, rounded, as in "1.5 GiB".
func Bytes[N ~int | ~int64 | ~uint64](n N) string { return humanize.IBytes(uint64(max(n, 0))) }

// Duration is written as 90s, 1h30m or 30d.
type Duration time.Duration

var daysForm = regexp.MustCompile(`^(\+?[0-9.]+)d$`)

// UnmarshalText takes what time.ParseDuration does, and days, but nothing negative.
func (d *Duration) UnmarshalText(text []byte) error {
	form, factor := string(text), time.Duration(1)
	if m := daysForm.FindStringSubmatch(form); m != nil {
		form, factor = m[1]+"h", 24
	}
	value, err := time.ParseDuration(form)
	if err != nil || value < 0 || value > math.MaxInt64/factor {
		return fmt.Errorf("%.64q is not a duration: write a number and a unit, such as 90s, 1h30m or 30d", text)
	}
	*d = Duration(value * factor)
	return nil
}

// MarshalText is the inverse of UnmarshalText.
func (d Duration) MarshalText() ([]byte, error) { return []byte(time.Duration(d).String()), nil }
