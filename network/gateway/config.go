package gateway

import (
	"cmp"
	"errors"
	"fmt"
	"time"
)

// Config is the operator's settings. Zero values are the host's own settings
// and the default limits.
type Config struct {
	Limits Limits
	Proxy  Proxy
}

// Settings is a Config with the defaults and the host's environment filled in.
type Settings struct {
	Limits                         Limits
	HTTPProxy, HTTPSProxy, NoProxy string
	ProxyByName                    bool
}

// Limits apply to each session on its own.
type Limits struct {
	// Connections bounds those open at once. Twice as many requests may be in
	// flight. The default is 1,024.
	Connections int
	// ConnectionsPerSecond bounds new connections, with a burst of two
	// seconds' worth. The default is 1,000.
	ConnectionsPerSecond int
	// BytesPerSecond bounds upstream traffic, both ways together. The default
	// is 1 GiB.
	BytesPerSecond int64
	// BytesSent bounds what leaves for upstream servers by Options.Sent's count.
	// The default is 16 GiB.
	BytesSent int64
	// Names bounds the name table. The default is 16,384.
	Names int
	// Handshake bounds the wait for a ClientHello, the rest of a TLS
	// handshake and a request's headers. The default is 30 seconds.
	Handshake time.Duration
}

func (l Limits) withDefaults() Limits {
	return Limits{
		Connections:          cmp.Or(l.Connections, 1024),
		ConnectionsPerSecond: cmp.Or(l.ConnectionsPerSecond, 1000),
		BytesPerSecond:       cmp.Or(l.BytesPerSecond, 1<<30),
		BytesSent:            cmp.Or(l.BytesSent, 16<<30),
		Names:                min(cmp.Or(l.Names, 16384), maxNames),
		Handshake:            cmp.Or(l.Handshake, 30*time.Second),
	}
}

// Settings refuses a Config under which a gateway would refuse all traffic, or
// bypass the operator's proxy.
func (c Config) Settings() (Settings, error) {
	l := c.Limits
	if min(l.Connections, l.ConnectionsPerSecond, l.Names) < 0 || min(l.BytesPerSecond, l.BytesSent, int64(l.Handshake)) < 0 {
		return Settings{}, errors.New("a gateway limit is negative: give a positive number, or 0 for the default")
	}
	if l.Names > maxNames {
		return Settings{}, fmt.Errorf("the gateway's limit on names is %d: a session has addresses for %d at most", l.Names, maxNames)
	}
	proxy, err := c.Proxy.withEnvironment()
	return Settings{l.withDefaults(), proxy.HTTPProxy, proxy.HTTPSProxy, proxy.NoProxy, c.Proxy.ByName}, err
}

// Validate returns the error of Settings.
func (c Config) Validate() error {
	_, err := c.Settings()
	return err
}
