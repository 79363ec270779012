package container

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"glovebox/guest-agent/account"
	"glovebox/guest-agent/internal/rootfs"
	"glovebox/guest-agent/trust"
)

// mountPoint is on the container's own tmpfs, so it leaves nothing in a layer.
const mountPoint = "/dev/glovebox"

// record is what the wrapper's later runs need to know of a container.
type record struct {
	Root string
	Env  map[string]string
	// Own are the stores that the root had already. Created and Made are the files and the
	// directories that it had not.
	Own, Created, Made []string
	// Lacked are the programs of ownedDirs that it had not.
	Lacked []string
}

func (r Runc) recordFile(c command) string {
	return filepath.Join(r.Records, fmt.Sprintf("%x", sha256.Sum256([]byte(c.root+"\x00"+c.id))))
}

func (r Runc) readCA() (trust.CA, error) {
	text, err := os.ReadFile(filepath.Join(r.Given, trust.CAFile))
	if err != nil {
		return trust.CA{}, err
	}
	return trust.Parse(text)
}

// equip changes a container's root and its bundle's config, which no image is made from.
// The stores are edited and not mounted over, since their tools replace them by renaming.
func (r Runc) equip(c command) error {
	var known config
	var whole map[string]any
	configFile := filepath.Join(c.bundle, "config.json")
	if err := readJSON(configFile, &known, &whole); err != nil {
		return err
	}
	ca, err := r.readCA()
	if err != nil {
		return err
	}
	dir := known.Root.Path
	if !filepath.IsAbs(dir) {
		dir = filepath.Join(c.bundle, dir)
	}
	if dir, err = filepath.Abs(dir); err != nil {
		return err
	}
	if dir, err = filepath.EvalSymlinks(dir); err != nil {
		return err
	}
	root, err := rootfs.Open(dir)
	if err != nil {
		return err
	}
	defer root.Close()

	e := &equipper{root: root, ca: ca, config: known, record: record{Root: dir}}
	// Nothing is put in that could not be taken out.
	if err := errors.Join(os.MkdirAll(r.Records, 0o700), writeJSON(r.recordFile(c), e.record)); err != nil {
		return err
	}
	bundle := mountPoint + "/" + trust.BundleFile
	if dir != "/" {
		e.addToStores(r.Given)
		// Its own bundle also has what the container adds to it later.
		if i := slices.IndexFunc(trust.Bundles, e.isOwnAndSeen); i >= 0 {
			bundle = trust.Bundles[i]
		}
	}
	e.Env = trust.Env(bundle, mountPoint+"/"+trust.CAFile)
	var indexes map[string]string
	if err := readJSON(filepath.Join(r.Given, EnvFile), &indexes); !errors.Is(err, fs.ErrNotExist) {
		e.note(err)
	}
	maps.Copy(e.Env, indexes)

	if process, ok := whole["process"].(map[string]any); ok {
		process["env"] = known.Process.with(e.Env)
	}
	if over := known.mountOver(mountPoint); over != nil && over.Destination != mountPoint {
		if filepath.IsAbs(over.Source) {
			// It is the guest's /dev, where runc may not be allowed to make it.
			e.note(os.MkdirAll(filepath.Join(over.Source, filepath.Base(mountPoint)), 0o755))
		}
		mounts, _ := whole["mounts"].([]any)
		whole["mounts"] = append(mounts, mount{mountPoint, "bind", r.Given, []string{"bind", "ro", "nosuid", "nodev", "noexec"}})
	}
	return errors.Join(e.err, writeJSON(r.recordFile(c), e.record), writeJSON(configFile, whole))
}

// equipProcess is for a process that joins a container, whose engine knows only the variables that it set.
func (r Runc) equipProcess(c command) error {
	var rec record
	if err := readJSON(r.recordFile(c), &rec); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	var known process
	var whole map[string]any
	if err := readJSON(c.process, &known, &whole); err != nil || whole == nil {
		return err
	}
	whole["env"] = known.with(rec.Env)
	return writeJSON(c.process, whole)
}

type equipper struct {
	root   rootfs.Root
	ca     trust.CA
	config config
	record
	err error
}

// note passes over a root that cannot be written, where the variables must do.
func (e *equipper) note(err error) {
	if err != nil && !isReadOnly(err) {
		e.err = errors.Join(e.err, err)
	}
}

func (e *equipper) isOwnAndSeen(path string) bool {
	real := e.root.Resolve(path)
	return slices.Contains(e.Own, real) && e.config.mountOver(path) == nil && e.config.mountOver(real) == nil
}

func (e *equipper) addToStores(given string) {
	for _, program := range ownedDirs {
		if !e.root.Has(program) {
			e.Lacked = append(e.Lacked, program)
		}
	}
	bundles := slices.Clone(trust.Bundles)
	for name := range trust.Env("", "") {
		if path, _ := e.config.Process.lookup(name); filepath.IsAbs(path) {
			bundles = append(bundles, path)
		}
	}
	for _, path := range bundles {
		e.edit(path, e.ca.AddToBundle)
	}
	javaHome, _ := e.config.Process.lookup("JAVA_HOME")
	for _, path := range append(trust.Keystores(e.root), trust.KeystoresOf(e.root, javaHome)...) {
		e.edit(path, e.ca.AddToKeystore)
	}
	e.create(trust.Bundle)
	if e.create(trust.Anchor) {
		e.note(e.root.Symlink(trust.Anchor, trust.AnchorLink))
	}
	for _, path := range trust.OtherAnchors {
		if e.root.Has(filepath.Dir(path)) {
			e.create(path)
		}
	}
	if slices.ContainsFunc(trust.NSSLibraries, e.root.Has) {
		e.addToNSS(given)
	}
}

// edit leaves alone a store that is missing, or of a kind that it does not know.
func (e *equipper) edit(path string, add func([]byte) ([]byte, error)) {
	if real := e.root.Resolve(path); !slices.Contains(e.Own, real) && e.root.Edit(real, add) == nil {
		e.Own = append(e.Own, real)
	}
}

// create makes a bundle of only the CA, and reports whether it did.
func (e *equipper) create(path string) bool {
	if path = e.root.Resolve(path); e.root.Has(path) {
		return false
	}
	made, err := e.root.MkdirAll(filepath.Dir(path))
	if e.Made = append(e.Made, made...); err == nil {
		err = e.root.Create(path)
	}
	if err == nil {
		e.Created = append(e.Created, path)
		err = e.root.Edit(path, e.ca.AddToBundle)
	}
	e.note(err)
	return err == nil
}

func (e *equipper) addToNSS(given string) {
	home, _ := e.config.Process.lookup("HOME")
	if home == "" {
		u, _ := account.NewDatabase(e.Root + e.root.Resolve("/etc")).Lookup(strconv.Itoa(int(e.config.Process.User.UID)))
		home = u.Home
	}
	if !filepath.IsAbs(home) || !e.root.Has(home) {
		return
	}
	made, err := trust.AddNSSModule(e.root, home, mountPoint+"/"+trust.NSSDir)
	e.Made = append(e.Made, made...)
	e.note(err)
	e.note(e.ca.WriteNSSDatabase(filepath.Join(given, trust.NSSDir)))
}
