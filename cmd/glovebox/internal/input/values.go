package input

import (
	"encoding/json"
	"errors"
	"strings"
	"time"
	"unicode/utf8"

	"google.golang.org/protobuf/types/known/durationpb"

	"glovebox/internal/units"
)

// Size is a flag. As for Docker and QEMU, every unit is a power of 1024.
type Size uint64

func (s *Size) Set(text string) error {
	size, ok := units.ParseBinarySize(text)
	if !ok || size < 1<<20 || size >= 1<<60 {
		return errors.New("write a size of at least 1M with its unit, such as 512M or 2GiB")
	}
	*s = Size(size)
	return nil
}

func (s *Size) Type() string { return "SIZE" }

func (s *Size) String() string {
	if *s == 0 {
		return ""
	}
	return units.Bytes(*s)
}

// Duration is a flag. A bare number is seconds, as for timeout(1).
type Duration time.Duration

func (t *Duration) Set(text string) error {
	var d units.Duration
	if d.UnmarshalText([]byte(text)) != nil && d.UnmarshalText([]byte(text+"s")) != nil || time.Duration(d) > 10*365*24*time.Hour {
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

// Name is a flag that refuses an empty value. That is a script's unset variable,
// and would pass for the flag's absence.
type Name string

func (n *Name) Set(text string) error {
	if text == "" || !utf8.ValidString(text) {
		return errors.New("write a name, or leave the flag out")
	}
	*n = Name(text)
	return nil
}

func (n *Name) Type() string { return "NAME" }

func (n *Name) String() string { return string(*n) }

// Command is a flag. As in a Dockerfile, it is a JSON list of words, or else a line for the shell.
type Command []string

func (c *Command) Set(text string) error {
	if json.Unmarshal([]byte(text), (*[]string)(c)) != nil {
		*c = Command{"/bin/sh", "-c", text}
	}
	if len(*c) == 0 || strings.TrimSpace(text) == "" || !utf8.ValidString(text) {
		return errors.New("write a command, or leave the flag out")
	}
	return nil
}

func (c *Command) Type() string { return "COMMAND" }

func (c *Command) String() string { return strings.Join(*c, " ") }

// Dollars is an amount above zero.
type Dollars units.Dollars

// Set implements pflag.Value.
func (d *Dollars) Set(text string) error {
	if err := (*units.Dollars)(d).UnmarshalText([]byte(text)); err != nil || *d > 0 {
		return err
	}
	return errors.New("it leaves nothing to spend: give an amount such as 2.50")
}

// Type implements pflag.Value.
func (d *Dollars) Type() string { return "USD" }

func (d *Dollars) String() string {
	if *d == 0 {
		return ""
	}
	return units.Dollars(*d).String()
}
