package session

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"glovebox/internal/sparse"
	"glovebox/jailer"
	guestv1 "glovebox/proto/glovebox/guest/v1"
	v1 "glovebox/proto/glovebox/v1"
)

// templateFormat is part of every key, so another layout is another template.
const templateFormat = 2

// template is a booted, snapshotted VM of one shape, in the assets folder:
// KEY/memory, KEY/disk, KEY/image with the path of its root, and KEY/seal, which
// is written last. KEY.lock is held shared to restore and exclusive to build or
// remove, and its time is the last use.
type template struct{ dir string }

func (t template) memory() string { return filepath.Join(t.dir, "memory") }
func (t template) disk() string   { return filepath.Join(t.dir, "disk") }
func (t template) image() string  { return filepath.Join(t.dir, "image") }

// stamp changes when the disk does. The memory has the VMM's own checksums.
func (t template) stamp() string {
	var st unix.Stat_t
	if err := unix.Stat(t.disk(), &st); err != nil {
		return ""
	}
	return fmt.Sprint(st.Size, st.Mtim.Nano())
}

// seal returns what identifies this build, and "" when it is absent or changed.
func (t template) seal() string {
	seal, err := os.ReadFile(filepath.Join(t.dir, "seal"))
	if err != nil || string(seal) != t.stamp() {
		return ""
	}
	return string(seal)
}

// wanted reports whether t is whole, was used within retention, and has its image.
func (t template) wanted(retention time.Duration) bool {
	lock, lockErr := os.Stat(t.dir + ".lock")
	image, _ := os.ReadFile(t.image())
	_, imageErr := os.Stat(string(image))
	return lockErr == nil && imageErr == nil && time.Since(lock.ModTime()) < retention && t.seal() != ""
}

func (e *Engine) templatesDir() string { return filepath.Join(e.cfg.AssetsDir, "templates") }

func (e *Engine) templateFor(sh shape) (template, error) {
	vmm, err := e.openVMM(sh.VMMDir)
	if err != nil {
		return template{}, err
	}
	l := e.cfg.Limits
	sum := sha256.Sum256(fmt.Appendf(nil, "%d %#v %q %d %d", templateFormat, sh, vmm.Info().Key, l.DiskBytesPerSecond, l.DiskOpsPerSecond))
	return template{filepath.Join(e.templatesDir(), hex.EncodeToString(sum[:16]))}, os.MkdirAll(e.templatesDir(), 0o700)
}

// fromTemplate starts a clone of the shape's template and hands it to ready,
// which owns it from then on. It builds a template that is missing, and
// rebuilds one that does not come up.
func (e *Engine) fromTemplate(ctx context.Context, sh shape, folder string, ready func(*machine) error) error {
	err := e.cloneTemplate(ctx, sh, folder, ready)
	// On a loaded host, an emulated guest's kernel has on rare occasions panicked as it
	// started. Nothing of a session has run by then, so a second try is safe.
	if c, _ := e.vmm(); isNoAnswer(err) && c.vmm.Info().Emulated && strings.Contains(err.Error(), "Fatal exception") {
		e.cfg.Logger.Warn("an emulated guest crashed as it started, and gets one more try", "error", err)
		return e.cloneTemplate(ctx, sh, folder, ready)
	}
	return err
}

func (e *Engine) cloneTemplate(ctx context.Context, sh shape, folder string, ready func(*machine) error) error {
	t, err := e.templateFor(sh)
	if err != nil {
		return err
	}
	for bad, rebuilt := "", false; ; {
		lock, err := waitLock(ctx, t.dir+".lock", unix.LOCK_SH)
		if err != nil {
			return err
		}
		if seal := t.seal(); seal != "" && seal != bad {
			_ = os.Chtimes(lock.Name(), time.Time{}, time.Now()) // at worst it is collected early
			m, err := e.startMachine(ctx, launch{shape: sh, folder: folder, diskFrom: t.disk(), snapshot: t.memory()})
			lock.Close()
			if err == nil {
				err = ready(m)
			}
			if rebuilt || !errors.Is(err, jailer.ErrBadSnapshot) && !isNoAnswer(err) {
				return err
			}
			e.cfg.Logger.Warn("rebuilding a damaged template", "template", filepath.Base(t.dir), "error", err)
			bad = seal
		} else {
			lock.Close()
		}
		if err := e.ensureTemplate(ctx, t, sh, bad); err != nil {
			return err
		}
		rebuilt = true
	}
}

// ensureTemplate builds t unless a build other than bad is there.
func (e *Engine) ensureTemplate(ctx context.Context, t template, sh shape, bad string) error {
	lock, err := waitLock(ctx, t.dir+".lock", unix.LOCK_EX)
	if err != nil {
		return err
	}
	defer lock.Close()
	if seal := t.seal(); seal != "" && seal != bad {
		return nil
	}
	if err := e.buildTemplate(ctx, t, sh); err != nil {
		return errors.Join(err, os.RemoveAll(t.dir), os.Remove(lock.Name()))
	}
	return nil
}

func (e *Engine) buildTemplate(ctx context.Context, t template, sh shape) error {
	e.cfg.Logger.Info("building a template", "image", sh.ImageDigest, "tenant", sh.Tenant)
	if err := errors.Join(os.RemoveAll(t.dir), os.Mkdir(t.dir, 0o700)); err != nil {
		return err
	}
	empty, err := e.cfg.Images.EmptyDisk(int64(sh.DiskBytes))
	if err != nil {
		return err
	}
	m, err := e.startMachine(ctx, launch{shape: sh, folder: newID(), diskFrom: empty, template: true})
	if err != nil {
		return err
	}
	defer e.discard(m)
	// What these commands read is then in every clone's page cache.
	if err := e.warm(ctx, m, &guestv1.PrepareRequest{}, []string{"true"}, []string{"bash", "-c", ":"}); err != nil {
		return err
	}
	if _, err := m.client.Control.Sync(ctx, &guestv1.SyncRequest{}); err != nil {
		return err
	}
	release, err := e.space.reserve(ctx, e.space.forSnapshot(m, t.dir))
	if err != nil {
		return err
	}
	defer release()
	if err := e.snapshot(ctx, m, t.memory(), true); err != nil {
		return err
	}
	return e.steps(step{"store the template", func() error {
		if err := sparse.Copy(t.disk(), m.Spec.Disk); err != nil {
			return err
		}
		if err := errors.Join(os.Chmod(t.disk(), 0o400), syncPath(t.disk()), os.WriteFile(t.image(), []byte(sh.ImagePath), 0o400)); err != nil {
			return err
		}
		return os.WriteFile(filepath.Join(t.dir, "seal"), []byte(t.stamp()), 0o400)
	}})
}

// warm prepares a VM that has no session, and runs commands in it. An image
// may lack them.
func (e *Engine) warm(ctx context.Context, m *machine, req *guestv1.PrepareRequest, commands ...[]string) error {
	if err := e.prepare(ctx, m, req); err != nil {
		return err
	}
	bounded, done := e.bound(ctx, m)
	defer done()
	for _, argv := range commands {
		stream, err := m.client.Processes.AttachProcess(bounded, &v1.AttachProcessRequest{ProcessId: "." + newID(), Spec: &v1.ProcessSpec{Argv: argv}})
		for err == nil {
			_, err = stream.Recv()
		}
		if bounded.Err() != nil && !errors.Is(err, io.EOF) {
			// A caller that gave up is no sign of a damaged template.
			return cmp.Or(ctx.Err(), noAnswer(": the image's %q did not end", argv[0]))
		}
	}
	return nil
}

// collectTemplates removes those that are no longer wanted. VMs that were
// restored from one do not need it.
func (e *Engine) collectTemplates() error {
	entries, err := os.ReadDir(e.templatesDir())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		path := filepath.Join(e.templatesDir(), entry.Name())
		dir, isLock := strings.CutSuffix(path, ".lock")
		if !isLock || (template{dir}).wanted(e.cfg.TemplateRetention) {
			continue
		}
		// One that is locked is being built or used.
		if lock, lockErr := lockFile(path, unix.LOCK_EX|unix.LOCK_NB); lockErr == nil {
			if !(template{dir}).wanted(e.cfg.TemplateRetention) {
				err = errors.Join(err, os.RemoveAll(dir), os.Remove(path))
			}
			lock.Close()
		}
	}
	return err
}

// waitLock is lockFile with a wait that ends with ctx.
func waitLock(ctx context.Context, path string, how int) (*os.File, error) {
	if file, err := lockFile(path, how|unix.LOCK_NB); !errors.Is(err, unix.EWOULDBLOCK) {
		return file, err
	}
	type result struct {
		file *os.File
		err  error
	}
	locked := make(chan result)
	go func() {
		file, err := lockFile(path, how)
		select {
		case locked <- result{file, err}:
		case <-ctx.Done():
			file.Close()
		}
	}()
	select {
	case r := <-locked:
		return r.file, r.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
