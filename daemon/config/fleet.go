package config

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"time"
)

// DatabaseVariable holds the database's URL, and with it a password that the file should not.
const DatabaseVariable = "GLOVEBOX_DATABASE_URL"

// DefaultKeysDir is that of Fleet.KeysDir.
const DefaultKeysDir = "/etc/glovebox/fleet"

// Fleet is a daemon's part in one. Without a role it is one host, and needs none of the rest.
type Fleet struct {
	Role      Role    `yaml:"role,omitempty"`
	Name      string  `yaml:"name,omitempty"`
	Listen    Address `yaml:"listen,omitempty"`
	Advertise Address `yaml:"advertise,omitempty"`
	KeysDir   Path    `yaml:"keys_dir,omitempty"`

	Database            string `yaml:"database,omitempty"`
	DatabaseConnections int    `yaml:"database_connections,omitempty"`
	Objects             URL    `yaml:"objects,omitempty"`
	ObjectsRegion       string `yaml:"objects_region,omitempty"`

	Lease    Duration `yaml:"lease,omitempty"`
	Takeover Duration `yaml:"takeover,omitempty"`
	// UploadEvery is nil for the default, and zero for never.
	UploadEvery *Duration `yaml:"upload_every,omitempty"`
	KeepObjects Duration  `yaml:"keep_objects,omitempty"`
	Cache       Size      `yaml:"cache,omitempty"`
	// NeedsHolder keeps a new host cordoned until its holder pod is there.
	NeedsHolder bool `yaml:"needs_holder,omitempty"`
}

// Role is api or host.
type Role string

// UnmarshalText takes the known names, in any case.
func (r *Role) UnmarshalText(text []byte) error { return oneOf(r, text, "api", "host") }

// The bounds of a lease. The longest is store.MaxPatience.
const minLease, maxLease = Duration(2 * time.Second), Duration(10 * time.Minute)

// Complete returns f with its defaults and its variable, or what it lacks to reach a fleet.
func (f Fleet) Complete() (Fleet, error) {
	hostname, _ := os.Hostname() // it fails only without /proc
	f.Name, f.KeysDir, f.Listen = cmp.Or(f.Name, hostname), cmp.Or(f.KeysDir, DefaultKeysDir), cmp.Or(f.Listen, ":7076")
	f.Database, f.KeepObjects = cmp.Or(os.Getenv(DatabaseVariable), f.Database), cmp.Or(f.KeepObjects, Duration(time.Hour))
	f.Lease, f.UploadEvery = cmp.Or(f.Lease, Duration(30*time.Second)), cmp.Or(f.UploadEvery, new(Duration(10*time.Minute)))
	f.Takeover = cmp.Or(f.Takeover, 6*f.Lease)
	host, port, _ := net.SplitHostPort(string(f.Listen)) // it is an Address
	if ip, err := netip.ParseAddr(host); host == "" || err == nil && ip.IsUnspecified() {
		host = hostname
	}
	// A manifest brackets an address, since it cannot tell whether that will be IPv6.
	if f.Advertise != "" {
		host, port, _ = net.SplitHostPort(string(f.Advertise))
	}
	f.Advertise = Address(net.JoinHostPort(host, port))
	switch {
	case f.Database == "":
		return f, fmt.Errorf("a fleet needs its PostgreSQL: set %s, or fleet.database in the config file", DatabaseVariable)
	case f.Objects == "":
		return f, errors.New("a fleet needs its object store: set fleet.objects in the config file, such as https://s3.example.com/BUCKET")
	case f.Lease < minLease || f.Lease > maxLease:
		return f, errors.New("fleet.lease must be from 2s to 10m")
	case f.Takeover < 2*f.Lease:
		return f, errors.New("fleet.takeover must be at least twice fleet.lease, so that a host has stopped acting long before it is replaced")
	}
	return f, nil
}
