package machine

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"glovebox/daemon/quota"
	"glovebox/images"
	"glovebox/internal/filelock"
)

// oldFormatRetention is how long a template that lies beside the tenants'
// directories stays unused. Only an earlier release, if one still runs, can use it.
const oldFormatRetention = time.Hour

// templatesIn returns the templates in dir, least recently used first. No VM
// that was restored from one needs it, so removing any is safe.
func templatesIn(dir string) (templates []template) {
	entries, _ := os.ReadDir(dir) // a missing directory has none
	used := map[template]time.Time{}
	for _, entry := range entries {
		if key, isLock := strings.CutSuffix(entry.Name(), ".lock"); isLock {
			t := template{filepath.Join(dir, key)}
			templates, used[t] = append(templates, t), t.lastUse()
		}
	}
	slices.SortFunc(templates, func(a, b template) int { return used[a].Compare(used[b]) })
	return templates
}

func (t template) lastUse() time.Time {
	info, err := os.Stat(t.lockFile())
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}

// remove takes the exclusive lock with it.
func (t template) remove(lock *filelock.Lock) error {
	defer lock.Release()
	if err := os.RemoveAll(t.dir); err != nil {
		return err
	}
	return lock.Remove()
}

// removeUnless leaves a template that is wanted, or is being built or restored.
func (t template) removeUnless(wanted func(template) bool) error {
	if wanted(t) {
		return nil
	}
	lock, err := filelock.Try(t.lockFile(), filelock.Exclusive)
	if errors.Is(err, filelock.ErrHeld) {
		return nil
	} else if err != nil {
		return err
	}
	defer lock.Release()
	if wanted(t) {
		return nil
	}
	return t.remove(lock)
}

// evictTemplates removes a tenant's least recently used templates until the rest fit in limit.
func evictTemplates(dir string, limit uint64) error {
	used := quota.Allocated(dir)
	for _, t := range templatesIn(dir) {
		if used <= limit {
			break
		}
		before := quota.Allocated(t.dir)
		if err := t.removeUnless(func(template) bool { return false }); err != nil {
			return err
		}
		used = used + quota.Allocated(t.dir) - min(used, before)
	}
	return nil
}

// collectTemplates removes those that are damaged, unused for the retention, or without their image.
func (h *Host) collectTemplates() (err error) {
	wanted := func(t template) bool {
		digest, _ := os.ReadFile(t.image()) // no image has the empty digest
		_, err := os.Stat(h.cfg.Images.RootPath(string(digest)))
		return err == nil && time.Since(t.lastUse()) < h.cfg.TemplateRetention && t.seal() != ""
	}
	top := quota.TemplateDir(h.cfg.Images, "")
	for _, t := range templatesIn(top) {
		err = errors.Join(err, t.removeUnless(func(t template) bool { return time.Since(t.lastUse()) < oldFormatRetention }))
	}
	tenants, _ := os.ReadDir(top) // a missing directory has none
	for _, tenant := range tenants {
		for _, t := range templatesIn(filepath.Join(top, tenant.Name())) {
			err = errors.Join(err, t.removeUnless(wanted))
		}
	}
	return err
}

// RemoveTemplates removes all of a tenant's. It needs no engine.
func RemoveTemplates(ctx context.Context, assets *images.Store, tenant string) error {
	dir := quota.TemplateDir(assets, tenant)
	for _, t := range templatesIn(dir) {
		lock, err := filelock.Acquire(ctx, t.lockFile(), filelock.Exclusive)
		if err == nil {
			err = t.remove(lock)
		}
		if err != nil {
			return err
		}
	}
	_ = os.Remove(dir) // It stays if a tenant of that name in another state directory has begun a build.
	return nil
}
