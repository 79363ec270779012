package machine

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"time"

	"golang.org/x/sys/unix"

	"glovebox/daemon/fault"
	"glovebox/daemon/quota"
	"glovebox/images"
	"glovebox/internal/atomicfile"
	"glovebox/internal/filelock"
	"glovebox/internal/sparse"
	guestv1 "glovebox/proto/glovebox/guest/v1"
)

// templateFormat is part of every key, so another layout or kernel command line is another template.
const templateFormat = 5

// templateID names a template in the assets.
type templateID struct {
	Tenant string `json:"tenant"`
	Key    string `json:"key"`
}

func (id templateID) in(assets *images.Store) template {
	return template{filepath.Join(quota.TemplateDir(assets, id.Tenant), id.Key)}
}

// template is a booted, snapshotted VM of one shape: KEY/memory, KEY/disk,
// KEY/image with its image's digest, and KEY/seal, which is written last.
// KEY.lock is held shared to restore and exclusive to build or remove, and its
// time is the last use.
type template struct{ dir string }

func (t template) memory() string   { return filepath.Join(t.dir, "memory") }
func (t template) disk() string     { return filepath.Join(t.dir, "disk") }
func (t template) image() string    { return filepath.Join(t.dir, "image") }
func (t template) sealFile() string { return filepath.Join(t.dir, "seal") }
func (t template) lockFile() string { return t.dir + ".lock" }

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
	seal, err := os.ReadFile(t.sealFile())
	if err != nil || string(seal) != t.stamp() {
		return ""
	}
	return string(seal)
}

func (h *Host) templateFor(shape Shape) (templateID, error) {
	vmm, err := h.vmms.open(shape.VMM)
	if err != nil {
		return templateID{}, err
	}
	shape.boot = images.Boot{Key: shape.boot.Key}
	sum := sha256.Sum256(fmt.Appendf(nil, "%d %+v %q %d %d", templateFormat, shape, vmm.Info().Key, h.cfg.DiskBytesPerSecond, h.cfg.DiskOpsPerSecond))
	return templateID{shape.Tenant, hex.EncodeToString(sum[:16])}, os.MkdirAll(quota.TemplateDir(h.cfg.Images, shape.Tenant), 0o700)
}

// kernelCrash matches the console after a panic, or after an oops that left the guest hung.
var kernelCrash = regexp.MustCompile(`Fatal exception|Oops: `)

// Clone starts a clone of the shape's template in a new directory and hands it
// to ready, which owns it from then on. It builds a template that is missing,
// and rebuilds one that does not come up.
func (h *Host) Clone(ctx context.Context, shape Shape, dir string, ready func(*VM) error) error {
	err := h.clone(ctx, shape, dir, ready)
	// On a loaded host, an emulated guest's kernel has on rare occasions crashed as it
	// started. Nothing of a session has run by then, so a second try is safe.
	if vmm, _, _ := h.VMM(); errors.Is(err, errNoAnswer) && vmm.Emulated && kernelCrash.MatchString(err.Error()) {
		h.cfg.Logger.Warn("an emulated guest crashed as it started, and gets one more try", "error", err)
		return h.clone(ctx, shape, dir, ready)
	}
	return err
}

func (h *Host) clone(ctx context.Context, shape Shape, dir string, ready func(*VM) error) error {
	id, err := h.templateFor(shape)
	if err != nil {
		return err
	}
	t := id.in(h.cfg.Images)
	for bad, rebuilt := "", false; ; rebuilt = true {
		lock, err := filelock.Acquire(ctx, t.lockFile(), filelock.Shared)
		if err != nil {
			return err
		}
		if seal := t.seal(); seal != "" && seal != bad {
			_ = os.Chtimes(t.lockFile(), time.Time{}, time.Now()) // at worst it is collected early
			v, err := h.Start(ctx, Launch{Shape: shape, Dir: dir, diskFrom: t.disk(), template: id})
			lock.Release()
			if err == nil {
				err = ready(v)
			}
			if rebuilt || !errors.Is(err, fault.Damaged) && !errors.Is(err, errNoAnswer) {
				return err
			}
			h.cfg.Logger.Warn("rebuilding a damaged template", "template", id.Key, "error", err)
			bad = seal
		}
		lock.Release()
		if err := h.ensureTemplate(ctx, t, shape, bad); err != nil {
			return err
		}
	}
}

// ensureTemplate builds t unless a build other than bad is there.
func (h *Host) ensureTemplate(ctx context.Context, t template, shape Shape, bad string) error {
	lock, err := filelock.Acquire(ctx, t.lockFile(), filelock.Exclusive)
	if err != nil {
		return err
	}
	defer lock.Release()
	if seal := t.seal(); seal != "" && seal != bad {
		return nil
	}
	limit, err := h.cfg.TemplateLimit(ctx, shape.Tenant)
	if err == nil {
		err = h.buildTemplate(ctx, t, shape)
	}
	if err != nil {
		return errors.Join(err, t.remove(lock))
	}
	// The lock keeps t itself from being evicted.
	if err := evictTemplates(filepath.Dir(t.dir), limit); err != nil {
		h.cfg.Logger.Warn("a tenant's old templates were not removed", "tenant", shape.Tenant, "error", err)
	}
	return nil
}

func (h *Host) buildTemplate(ctx context.Context, t template, shape Shape) error {
	h.cfg.Logger.Info("building a template", "image", shape.ImageDigest, "tenant", shape.Tenant)
	if err := errors.Join(os.RemoveAll(t.dir), os.Mkdir(t.dir, 0o700)); err != nil {
		return err
	}
	if err := h.cfg.Images.FormatDisk(t.disk(), int64(shape.DiskBytes)); err != nil {
		return err
	}
	v, err := h.Start(ctx, Launch{Shape: shape, Dir: NewID(), diskFrom: t.disk(), forTemplate: true})
	if err != nil {
		return err
	}
	defer v.Discard()
	// What these commands read is then in every clone's page cache.
	if err := v.warm(ctx, &guestv1.PrepareRequest{}, []string{"true"}, []string{"bash", "-c", ":"}); err != nil {
		return err
	}
	if _, err := v.client.Control.Sync(ctx, &guestv1.SyncRequest{}); err != nil {
		return err
	}
	release, err := h.cfg.Space.Reserve(ctx, v.SnapshotSpace(t.dir))
	if err != nil {
		return err
	}
	defer release()
	if err := v.Snapshot(ctx, t.memory(), true); err != nil {
		return err
	}
	return h.cfg.Steps.Do("store the template", func() error {
		if err := errors.Join(os.Remove(t.disk()), sparse.Copy(t.disk(), h.dir(v.Dir()).Disk())); err != nil {
			return err
		}
		if err := errors.Join(os.Chmod(t.disk(), 0o400), atomicfile.Sync(t.disk()), os.WriteFile(t.image(), []byte(shape.ImageDigest), 0o400)); err != nil {
			return err
		}
		return os.WriteFile(t.sealFile(), []byte(t.stamp()), 0o400)
	})
}
