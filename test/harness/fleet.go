package harness

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"go.yaml.in/yaml/v3"

	"glovebox/daemon/config"
	"glovebox/daemon/fleet"
	"glovebox/daemon/store"
	"glovebox/images"
	"glovebox/internal/sparse"
	"glovebox/test/backend"
)

const nobody = 65534

// Settings are keys of a config file.
type Settings = map[string]any

// Fleet is a PostgreSQL and an S3 server on a host, and the keys of the members that join them.
type Fleet struct {
	*Host
	Postgres *backend.Postgres
	S3       *backend.S3
	Database string
	// Settings go under "fleet" in the configs of later members.
	Settings Settings
	Keys     string
	// Env is for later members, beside their hosts' own.
	Env []string
}

// NewFleet makes one with no members. Each of postgres is a setting, as NAME=VALUE.
func (h *Host) NewFleet(postgres ...string) *Fleet {
	h.t.Helper()
	f, root := &Fleet{Host: h}, filepath.Dir(h.Dir)
	place := func(name string) backend.Place {
		return backend.Place{Dir: filepath.Join(root, name), Start: h.Net.Start, Dial: h.Net.DialHost}
	}
	var err error
	f.Postgres, err = backend.StartPostgres(place("postgres"), h.Net.Addr, postgres...)
	h.check(err)
	h.t.Cleanup(f.Postgres.Stop)
	f.S3, err = backend.StartS3(place("s3"), backend.S3Programs(), h.Net.Addr)
	h.check(err)
	h.t.Cleanup(f.S3.Stop)
	f.Database, err = f.Postgres.NewDatabase(h.Context())
	h.check(err)
	f.Keys, f.Settings = filepath.Join(root, "keys"), Settings{"objects": f.S3.URL}
	f.Env = []string{config.DatabaseVariable + "=" + f.Postgres.URL(f.Database), "AWS_ACCESS_KEY_ID=" + f.S3.AccessKey, "AWS_SECRET_ACCESS_KEY=" + f.S3.SecretKey}
	h.MustRun("fleet", "keys", "--from-state", f.Keys)
	return f
}

// Member is a replica or a host, on a machine of its own.
type Member struct {
	*Host
	Daemon *Daemon
	Name   string
}

// Config writes a config file that names the fleet, with more settings under "fleet", and returns its path.
func (f *Fleet) Config(on *Host, name string, settings, inFleet Settings) string {
	section := Settings{"keys_dir": f.Keys}
	maps.Copy(section, f.Settings)
	maps.Copy(section, inFleet)
	all := Settings{"version": 1, "pool_size": 0, "fleet": section}
	maps.Copy(all, settings)
	text, err := yaml.Marshal(all)
	on.check(err)
	return on.WriteFile(name+".yaml", string(text))
}

// join starts a member that has only its role's keys. A replica runs as nobody.
func (f *Fleet) join(on *Host, role store.Role, name string, port uint16, settings Settings, flags ...string) *Member {
	on.t.Helper()
	m := &Member{Host: on.For(on.t), Name: name}
	m.Env = append(m.Env, f.Env...)
	own, owner := filepath.Join(filepath.Dir(m.Dir), name), 0
	m.check(os.Mkdir(own, 0o755))
	if role == store.RoleAPI {
		owner, m.StateDir = nobody, filepath.Join(own, "state")
		m.check(errors.Join(os.Mkdir(m.StateDir, 0o700), os.Chown(m.StateDir, nobody, nobody)))
		// That user may not be able to reach the checkout.
		for _, program := range []string{"glovebox", "glovebox-front"} {
			m.check(linkOrCopy(filepath.Join(own, program), filepath.Join(filepath.Dir(m.Binary), program)))
		}
		m.Binary, m.Env = filepath.Join(own, "glovebox"), append(m.Env, "GLOVEBOX_STATE_DIR="+m.StateDir)
	}
	for _, file := range fleet.Files(role) {
		m.check(errors.Join(sparse.Copy(filepath.Join(own, file), filepath.Join(f.Keys, file)), os.Chown(filepath.Join(own, file), owner, owner)))
	}
	path := f.Config(m.Host, name, settings, Settings{"keys_dir": own, "listen": netip.AddrPortFrom(m.Net.Addr, port).String()})
	m.Daemon = &Daemon{Socket: filepath.Join(m.StateDir, "glovebox.sock"), args: slices.Concat([]string{"serve"}, flags, []string{"--config", path, "--role", string(role), "--name", name})}
	if owner != 0 {
		m.Daemon.user = &syscall.Credential{Uid: nobody, Gid: nobody}
	}
	m.Daemon.start(m.Host)
	m.Daemon.WaitFor("glovebox: ready")
	return m
}

// AddReplica starts one in a network namespace of its own.
func (f *Fleet) AddReplica(name string, settings Settings) *Member {
	f.t.Helper()
	return f.join(f.AddMachine(), store.RoleAPI, name, 7076, settings)
}

// AddHost starts one in a network namespace of its own. Its assets have no image but the base.
func (f *Fleet) AddHost(name string, settings Settings) *Member {
	f.t.Helper()
	on := f.AddMachine()
	on.OwnAssets(images.Base)
	return f.join(on, store.RoleHost, name, 7076, settings)
}

// OwnAssets gives the host an assets directory with these stock images, and the templates that there are by now.
func (h *Host) OwnAssets(names ...string) {
	h.t.Helper()
	from, err := images.Open(h.AssetsDir)
	h.check(err)
	paths, err := from.Portable(names...)
	h.check(err)
	h.AssetsDir = filepath.Join(filepath.Dir(h.Dir), "assets")
	h.Env = append(h.Env, "GLOVEBOX_ASSETS_DIR="+h.AssetsDir)
	for _, path := range append(paths, "templates/default") {
		h.check(filepath.WalkDir(filepath.Join(from.Dir(), path), func(path string, entry fs.DirEntry, err error) error {
			name, _ := filepath.Rel(from.Dir(), path)
			to := filepath.Join(h.AssetsDir, name)
			if err == nil && !entry.IsDir() {
				err = cmp.Or(os.MkdirAll(filepath.Dir(to), 0o755), linkOrCopy(to, path))
			}
			// Other tests build and remove templates meanwhile.
			if errors.Is(err, fs.ErrNotExist) {
				return nil
			}
			return err
		}))
	}
}

// linkOrCopy leaves out a lock, which must not be shared.
func linkOrCopy(to, from string) error {
	if filepath.Ext(from) == ".lock" {
		return os.WriteFile(to, nil, 0o600)
	} else if os.Link(from, to) == nil {
		return nil
	}
	info, err := os.Stat(from)
	if err != nil {
		return err
	}
	return errors.Join(sparse.Copy(to, from), os.Chmod(to, info.Mode()))
}

// serveAsFleet is Serve for GLOVEBOX_TEST_FLEET. What the test has stored so far is imported. The
// daemon that it gets is a replica, with its listeners, and its state directory is that replica's one host's.
func (h *Host) serveAsFleet(flags []string) *Daemon {
	h.t.Helper()
	settings := Settings{}
	if i := slices.Index(flags, "--config"); i >= 0 {
		h.check(yaml.Unmarshal([]byte(read(flags[i+1])), &settings))
	}
	f := h.NewFleet()
	if _, err := os.Stat(filepath.Join(h.StateDir, store.FileName)); err == nil {
		importer := h.For(h.t)
		importer.Env = append(importer.Env, f.Env...)
		importer.MustRun("fleet", "import", "--config", f.Config(h, "import", nil, nil))
	}
	// An older one leads, and so keeps E2B's builds and watches.
	f.join(h.AddMachine(), store.RoleAPI, "oldest", 7076, settings, flags...)
	replica := f.join(h, store.RoleAPI, "replica", 7076, settings, flags...)
	for _, listener := range []string{"api", "http", "ingress", "mcp", "e2b", "metrics"} {
		delete(settings, listener)
	}
	h.trail.host = f.join(h, store.RoleHost, "host", 7077, settings).Daemon.Process
	h.Env = append(h.Env, fmt.Sprint("GLOVEBOX_SERVER=", replica.Daemon.Socket))
	// Some clients find the socket by the state directory.
	socket := filepath.Join(h.StateDir, "glovebox.sock")
	h.check(errors.Join(os.Rename(socket, socket+".host"), os.Symlink(replica.Daemon.Socket, socket)))
	return replica.Daemon
}
