package machine

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"glovebox/guest-agent/account"
	"glovebox/guest-agent/container"
	"glovebox/guest-agent/internal/rootfs"
	"glovebox/guest-agent/trust"
	"glovebox/internal/atomicfile"
)

// Runc is the agent as the wrapper of the image's runc.
var Runc = container.Runc{Given: identityDir, Records: "/run/glovebox-containers", Runtimes: container.Runtimes}

// Trust is what a session gives the programs that do not read the system's bundle.
type Trust struct {
	CAPEM []byte
	// Home is the session's user's, and JavaHome its JAVA_HOME.
	Home, JavaHome string
	ContainerEnv   map[string]string
}

// stores serves Java, NSS and runc. What the root has of them is found at boot, so a root
// with none costs a session's start nothing.
type stores struct {
	root rootfs.Root

	// mu guards the rest, since a program may be installed at any time.
	mu              sync.Mutex
	keystores       []string
	hasNSS, hasRunc bool
	given           Trust
}

// wrapRunc adds the wrapper to the layer, unless it would hide the real one.
func (l *layer) wrapRunc() error {
	if !slices.ContainsFunc(container.Runtimes, l.inImage) || l.inImage(container.Wrapper) {
		return nil
	}
	return l.link(container.Wrapper, ownProgram)
}

// findStores fails for nothing that an image holds, since most sessions need no store.
func (m *Machine) findStores() (err error) {
	s := &m.stores
	if s.root, err = rootfs.Open("/"); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	report(m.adoptKeystores(trust.Keystores(s.root)))
	for _, program := range []struct {
		paths []string
		serve func() error
	}{{trust.NSSLibraries, m.serveNSS}, {container.Runtimes, m.serveRunc}} {
		if slices.ContainsFunc(program.paths, exists) {
			report(program.serve())
		} else if m.writable {
			report(whenInstalled(program.paths, func() {
				s.mu.Lock()
				defer s.mu.Unlock()
				report(program.serve())
			}))
		}
	}
	return nil
}

func report(err error) {
	if err != nil {
		log.Printf("a program may not trust the gateway: %v", err)
	}
}

// SetTrust writes only what has changed. A full disk or an odd store does not fail it.
func (m *Machine) SetTrust(t Trust) {
	s := &m.stores
	s.mu.Lock()
	defer s.mu.Unlock()
	old, known := s.given, len(s.keystores)
	s.given = t
	if t.JavaHome != old.JavaHome {
		report(m.adoptKeystores(trust.KeystoresOf(s.root, t.JavaHome)))
	}
	if !bytes.Equal(t.CAPEM, old.CAPEM) {
		report(errors.Join(s.writeKeystores(s.keystores), s.writeNSS()))
	} else {
		report(s.writeKeystores(s.keystores[known:]))
	}
	if s.hasNSS && t.Home != old.Home && t.Home != "" {
		report(s.addNSSModule(t.Home))
	}
	if !maps.Equal(t.ContainerEnv, old.ContainerEnv) {
		report(s.writeContainerEnv())
	}
}

func (m *Machine) adoptKeystores(paths []string) (errs error) {
	for _, path := range paths {
		if slices.Contains(m.stores.keystores, path) {
			continue
		}
		if err := m.makeWritable(path); err != nil {
			errs = errors.Join(errs, err)
			continue
		}
		m.stores.keystores = append(m.stores.keystores, path)
	}
	return errs
}

func (s *stores) writeKeystores(paths []string) error {
	if len(paths) == 0 || len(s.given.CAPEM) == 0 {
		return nil
	}
	ca, err := trust.Parse(s.given.CAPEM)
	if err != nil {
		return err
	}
	for _, path := range paths {
		err = errors.Join(err, s.root.Edit(path, ca.AddToKeystore))
	}
	return err
}

func (m *Machine) serveNSS() (err error) {
	s := &m.stores
	s.hasNSS = true
	homes := []string{"/root"}
	for _, home := range s.root.Glob("/home", "/*") {
		// One that is root's may yet be given to the session's user.
		if owner, isDir := ownerOf(home); isDir && owner != 0 {
			homes = append(homes, home)
		}
	}
	if s.given.Home != "" {
		homes = append(homes, s.given.Home)
	}
	if m.writable && exists("/etc/skel") {
		homes = append(homes, "/etc/skel")
	}
	for _, home := range homes {
		err = errors.Join(err, s.addNSSModule(home))
	}
	return errors.Join(err, s.writeNSS())
}

// addNSSModule acts as the directory's owner, whose links may lead anywhere.
func (s *stores) addNSSModule(home string) error {
	var st unix.Stat_t
	if err := unix.Stat(home, &st); err != nil {
		return &fs.PathError{Op: "stat", Path: home, Err: err}
	}
	return account.User{UID: st.Uid, GID: st.Gid}.Do(func() error {
		_, err := trust.AddNSSModule(s.root, home, identityDir+"/"+trust.NSSDir)
		return err
	})
}

func (s *stores) writeNSS() error {
	if !s.hasNSS || len(s.given.CAPEM) == 0 {
		return nil
	}
	ca, err := trust.Parse(s.given.CAPEM)
	if err != nil {
		return err
	}
	return ca.WriteNSSDatabase(identityDir + "/" + trust.NSSDir)
}

func (m *Machine) serveRunc() error {
	s := &m.stores
	s.hasRunc = true
	if _, err := os.Lstat(container.Wrapper); err != nil {
		if err := errors.Join(os.MkdirAll(filepath.Dir(container.Wrapper), 0o755), os.Symlink(ownProgram, container.Wrapper)); err != nil {
			return err
		}
	}
	return s.writeContainerEnv()
}

func (s *stores) writeContainerEnv() error {
	if !s.hasRunc {
		return nil
	}
	text, err := json.Marshal(s.given.ContainerEnv)
	if err != nil {
		return err
	}
	return atomicfile.Write(identityDir+"/"+container.EnvFile, text, 0o600)
}

// makeWritable readies a file for a quick write. On a read-only root it mounts a copy over
// it, which lasts until the next boot.
func (m *Machine) makeWritable(path string) error {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Size() > maxBundle {
		return fmt.Errorf("make %s writable: %w", path, cmp.Or(err, fs.ErrInvalid))
	}
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	if err == nil {
		return f.Close()
	} else if !errors.Is(err, syscall.EROFS) {
		return err
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if f, err = os.CreateTemp(m.stage+"/memory", "copy"); err != nil {
		return err
	}
	_, err = f.Write(data)
	if err = errors.Join(err, f.Close(), copyAttributes(f.Name(), path)); err == nil {
		err = unix.Mount(f.Name(), path, "", unix.MS_BIND, "")
	}
	if err != nil {
		return fmt.Errorf("make %s writable: %w", path, err)
	}
	return nil
}
