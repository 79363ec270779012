// Package config reads Glovebox's one config file. Every key but version is
// optional, and a zero takes the default of the package that uses it.
package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

// DefaultPath is read when it exists and no other file is named.
const DefaultPath = "/etc/glovebox/config.yaml"

// DefaultAssetsDir is that of Config.AssetsDir.
const DefaultAssetsDir = "/var/lib/glovebox/assets"

// Config is the file's contents. packaging/config.yaml explains each key.
type Config struct {
	Version         int       `yaml:"version"`
	StateDir        Path      `yaml:"state_dir,omitempty"`
	AssetsDir       Path      `yaml:"assets_dir,omitempty"`
	VMM             VMM       `yaml:"vmm,omitempty"`
	Agent           Path      `yaml:"agent,omitempty"`
	Kernel          Path      `yaml:"kernel,omitempty"`
	CgroupParent    string    `yaml:"cgroup_parent,omitempty"`
	PoolSize        int       `yaml:"pool_size"`
	FullSnapshots   bool      `yaml:"full_snapshots,omitempty"`
	BootTimeout     Duration  `yaml:"boot_timeout,omitempty"`
	ShutdownTimeout Duration  `yaml:"shutdown_timeout"`
	Log             Log       `yaml:"log"`
	Socket          Socket    `yaml:"socket"`
	API             Listener  `yaml:"api,omitempty"`
	HTTP            Listener  `yaml:"http,omitempty"`
	Ingress         Ingress   `yaml:"ingress,omitempty"`
	MCP             Listener  `yaml:"mcp,omitempty"`
	E2B             E2B       `yaml:"e2b,omitempty"`
	Metrics         Listener  `yaml:"metrics,omitempty"`
	Defaults        Defaults  `yaml:"defaults"`
	Limits          Limits    `yaml:"limits,omitempty"`
	Retention       Retention `yaml:"retention,omitempty"`
	Gateway         Gateway   `yaml:"gateway,omitempty"`
	Tracing         Tracing   `yaml:"tracing,omitempty"`
	Fleet           Fleet     `yaml:"fleet,omitempty"`
	// Prices are by a model's name, as in --model.
	Prices map[string]Price `yaml:"prices,omitempty"`
}

// Tracing is OpenTelemetry's, of agents' runs.
type Tracing struct {
	Endpoint URL `yaml:"endpoint,omitempty"`
	// Content adds what the model and its tools said.
	Content bool `yaml:"content,omitempty"`
}

// Price is in US dollars for a million tokens. Those of the cache default to Input.
type Price struct {
	Input      *Dollars `yaml:"input"`
	Output     *Dollars `yaml:"output"`
	CacheRead  *Dollars `yaml:"cache_read,omitempty"`
	CacheWrite *Dollars `yaml:"cache_write,omitempty"`
}

// Log is what `serve` writes to standard error.
type Log struct {
	Level  Level  `yaml:"level"`
	Format Format `yaml:"format"`
}

// Socket gives a Unix group a tenant's rights on the API socket.
type Socket struct {
	Group  string `yaml:"group,omitempty"`
	Tenant string `yaml:"tenant"`
	Scope  Scope  `yaml:"scope"`
}

// Listener is a TCP port.
type Listener struct {
	Listen  Address `yaml:"listen,omitempty"`
	TLSCert Path    `yaml:"tls_cert,omitempty"`
	TLSKey  Path    `yaml:"tls_key,omitempty"`
}

// Ingress is the Listener of sessions' links.
type Ingress struct {
	Listen  Address `yaml:"listen,omitempty"`
	TLSCert Path    `yaml:"tls_cert,omitempty"`
	TLSKey  Path    `yaml:"tls_key,omitempty"`
	Domain  Domain  `yaml:"domain,omitempty"`
}

// E2B is the Listener of the E2B API.
type E2B struct {
	Listen  Address `yaml:"listen,omitempty"`
	TLSCert Path    `yaml:"tls_cert,omitempty"`
	TLSKey  Path    `yaml:"tls_key,omitempty"`
	// PublicTraffic is allow_public_traffic for a sandbox that does not say.
	PublicTraffic bool `yaml:"public_traffic,omitempty"`
}

// Defaults fill what a new session's request leaves unset.
type Defaults struct {
	Image           string   `yaml:"image,omitempty"`
	VCPUs           int      `yaml:"vcpus,omitempty"`
	Memory          Size     `yaml:"memory,omitempty"`
	Disk            Size     `yaml:"disk,omitempty"`
	Lifetime        Duration `yaml:"lifetime,omitempty"`
	IdleTimeout     Duration `yaml:"idle_timeout,omitempty"`
	ApprovalTimeout Duration `yaml:"approval_timeout"`
}

// Limits bound all sessions together, and each guest's disk.
type Limits struct {
	VCPUs              int  `yaml:"vcpus,omitempty"`
	Memory             Size `yaml:"memory,omitempty"`
	Disk               Size `yaml:"disk,omitempty"`
	MinFreeDisk        Size `yaml:"min_free_disk,omitempty"`
	DiskBytesPerSecond Size `yaml:"disk_bytes_per_second,omitempty"`
	DiskOpsPerSecond   int  `yaml:"disk_ops_per_second,omitempty"`
	// SessionAge ends a session this long after its creation.
	SessionAge Duration `yaml:"session_age,omitempty"`
}

// Retention is how long things stay once they are out of use.
type Retention struct {
	Journals  Duration `yaml:"journals,omitempty"`
	Templates Duration `yaml:"templates,omitempty"`
	Paused    Duration `yaml:"paused,omitempty"`
}

// Gateway is each session's network limits, and the upstream proxy.
type Gateway struct {
	Connections          int    `yaml:"connections,omitempty"`
	ConnectionsPerSecond int    `yaml:"connections_per_second,omitempty"`
	BytesPerSecond       Size   `yaml:"bytes_per_second,omitempty"`
	BytesSent            Size   `yaml:"bytes_sent,omitempty"`
	Names                int    `yaml:"names,omitempty"`
	Proxy                string `yaml:"proxy,omitempty"`
	NoProxy              string `yaml:"no_proxy,omitempty"`
	ProxyByName          bool   `yaml:"proxy_by_name,omitempty"`
}

// Default is the config when there is no file.
func Default() Config {
	return Config{
		Version:         format.Version,
		PoolSize:        2,
		ShutdownTimeout: Duration(30 * time.Second),
		Log:             Log{Level: "info", Format: "text"},
		Socket:          Socket{Tenant: "default", Scope: "administer"},
		Defaults:        Defaults{ApprovalTimeout: Duration(5 * time.Minute)},
	}
}

// Load reads a file. For the empty path it reads DefaultPath, unless that is
// absent or this user is only a client and may not read it.
func Load(path string) (Config, error) {
	named := path != ""
	if !named {
		path = DefaultPath
	}
	f, err := os.Open(path)
	if !named && (errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) && os.Geteuid() != 0) {
		return Default(), nil
	} else if err != nil {
		return Config{}, fmt.Errorf("read the config file: %w", err)
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, int64(format.MaxBytes)+1))
	if err != nil {
		return Config{}, fmt.Errorf("read the config file: %w", err)
	}
	return parse(path, text)
}

func (c Config) sections() map[string]Listener {
	return map[string]Listener{
		"api": c.API, "http": c.HTTP, "mcp": c.MCP, "metrics": c.Metrics,
		"e2b": {c.E2B.Listen, c.E2B.TLSCert, c.E2B.TLSKey}, "ingress": {c.Ingress.Listen, c.Ingress.TLSCert, c.Ingress.TLSKey},
	}
}

// Listeners returns the ports that are on, by the name of their section. One with
// no certificate of its own takes the API's when it is beyond loopback, or when
// the API's port is off and that certificate can only be meant for the others.
func (c Config) Listeners() map[string]Listener {
	on := c.sections()
	for name, l := range on {
		if l.Listen == "" {
			delete(on, name)
		} else if l.TLSCert == "" && l.TLSKey == "" && (!l.Listen.Loopback() || c.API.Listen == "") {
			on[name] = Listener{l.Listen, c.API.TLSCert, c.API.TLSKey}
		}
	}
	return on
}

// YAML returns a file with these settings, less the proxy's user and password, and the database's URL.
func (c Config) YAML() ([]byte, error) {
	if at := strings.LastIndex(c.Gateway.Proxy, "@"); at >= 0 {
		c.Gateway.Proxy = "redacted" + c.Gateway.Proxy[at:]
	}
	if c.Fleet.Database != "" {
		c.Fleet.Database = "redacted"
	}
	var text bytes.Buffer
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	err := errors.Join(encoder.Encode(c), encoder.Close())
	return text.Bytes(), err
}
