// Package diff compares a guest's directory with its baseline, and writes the
// changes as a patch for git.
//
// Both sides arrive as tar and are hostile. Nothing is unpacked and no program
// runs: names are only keys, and contents are only bytes in one scratch file.
// The engine reaches Write only through package differ.
package diff

import (
	"cmp"
	"context"
	"io"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"glovebox/internal/gitpath"
	guestv1 "glovebox/proto/glovebox/guest/v1"
	v1 "glovebox/proto/glovebox/v1"
)

// An Opener starts a tar. It may give more than it is asked for: other names, or whole contents.
type Opener func(ctx context.Context, detail guestv1.ScanDetail, names [][]byte) (io.ReadCloser, error)

// A Source is a directory that can be read as tar, any number of times.
type Source struct {
	// Dir is the absolute path in the guest that the archive's names start at.
	Dir string
	// File holds the tar, from Offset on. Without one, Open is called.
	File   *os.File
	Offset int64
	Open   Opener
	// Options came with an imported archive.
	Options *v1.DiffOptions
	// UnpackedAt is the guest's clock after that import, in Unix nanoseconds, or zero.
	UnpackedAt int64
}

// A Request is one comparison.
type Request struct {
	// Baseline is in layers, of which a later one wins.
	Baseline []*Source
	Current  *Source
	// CurrentRules takes the ignore rules from Current, for want of a whole baseline.
	CurrentRules bool
	Detail       v1.DiffDetail
	// Scratch is an empty file that takes the changed files' contents.
	Scratch *os.File
	// CheckSpace can refuse the bytes that they take there.
	CheckSpace func(bytes int64) error
}

// A Result describes a patch.
type Result struct {
	Files   []*v1.FileDiff
	Summary *v1.DiffSummary
}

// A change is a path that may differ. A side is nil where it has no file.
type change struct {
	name          string
	before, after *file
	omitted       string
	lost          bool
}

func (c *change) differs() bool {
	return c.omitted != "" || c.before != c.after && (c.before == nil || c.after == nil || !c.before.same(c.after))
}

func (c *change) lose(reason string) { c.omitted, c.lost = reason, true }

type comparison struct {
	Request
	baseline *tree
	rules    *rules
	changes  map[string]*change
	// unread holds the paths of Current that the guest could not read.
	unread  map[string]bool
	summary *v1.DiffSummary
}

// Write makes the comparison, and writes the patch to w if the request asks for one.
func Write(ctx context.Context, w io.Writer, req Request) (_ *Result, err error) {
	c := &comparison{Request: req, changes: map[string]*change{}, unread: map[string]bool{}, summary: &v1.DiffSummary{ProjectDir: req.Current.Dir}}
	if c.baseline, err = listTree(ctx, req.Baseline...); err != nil {
		return nil, err
	}
	withRules := c.baseline
	if req.CurrentRules {
		if withRules, err = listTree(ctx, req.Current); err != nil {
			return nil, err
		}
	}
	if c.rules, err = loadRules(ctx, withRules, req.Baseline); err != nil {
		return nil, err
	}
	if err := c.findCandidates(ctx); err != nil {
		return nil, err
	}
	changes, err := c.confirm(ctx)
	if err != nil {
		return nil, err
	}
	p := &patch{w: w, lfsObjects: c.baseline.lfsObjects}
	if req.Detail != v1.DiffDetail_DIFF_DETAIL_UNSPECIFIED {
		p.w = nil
	}
	if req.Detail != v1.DiffDetail_DIFF_DETAIL_NAMES {
		if err := fetch(ctx, req, changes); err != nil {
			return nil, err
		}
		p.contents = req.Scratch
	}
	return c.report(ctx, p, changes)
}

// findCandidates lists Current, and keeps what a listing cannot show to be unchanged.
func (c *comparison) findCandidates(ctx context.Context) error {
	err := c.Current.list(ctx, func(e entry) error {
		before := c.baseline.files[e.name]
		if e.unread != "" {
			c.unread[e.name] = true
			c.changes[e.name] = &change{name: e.name, before: before, after: &file{}, omitted: e.unread, lost: true}
			return c.baseline.charge(e.name + e.unread)
		}
		if err := c.baseline.mark(e.name); err != nil || e.file == nil || !compared(e.name) {
			return err
		}
		if before != nil {
			before.seen = true
			if before.same(e.file) || c.baseline.untouched(before, e) {
				return nil
			}
		} else if !gitpath.IsRef(e.name) && c.rules.ignore(e.name) {
			c.summary.IgnoredFiles++
			return nil
		}
		c.changes[e.name] = &change{name: e.name, before: before, after: e.file}
		return c.baseline.charge(e.name + e.file.target)
	})
	for name, before := range c.baseline.files {
		if _, inside := below(c.Current.Dir, name); inside && !before.seen && compared(name) && !c.isUnread(name) {
			c.changes[name] = &change{name: name, before: before}
		}
	}
	return err
}

// compared is false inside .git, except for refs.
func compared(name string) bool {
	_, inGit := gitpath.InGit(name)
	return !inGit || gitpath.IsRef(name)
}

func (c *comparison) isUnread(name string) bool {
	for ; name != "/"; name = path.Dir(name) {
		if c.unread[name] {
			return true
		}
	}
	return false
}

// confirm settles by digests the candidates whose size is unchanged, and returns
// the changes in order.
func (c *comparison) confirm(ctx context.Context) (changes []*change, err error) {
	var alike []*file
	for _, ch := range c.changes {
		if ch.omitted == "" && ch.before.isRegular() && ch.after.isRegular() && ch.before.size == ch.after.size && ch.after.size <= MaxContents {
			alike = append(alike, ch.before, ch.after)
		}
	}
	if err := digest(ctx, alike); err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(c.changes)) {
		ch := c.changes[name]
		if !ch.differs() {
			continue
		}
		if gitpath.IsRef(name) {
			c.summary.RefsChanged = true
		} else if compared(name) {
			c.screen(ch)
			changes = append(changes, ch)
		}
	}
	return changes, ctx.Err()
}

// screen omits a change that could act on the host, or make git refuse the whole patch.
func (c *comparison) screen(ch *change) {
	base, repositories := path.Base(ch.name), c.baseline.repositories
	switch {
	case ch.omitted != "":
	case !gitpath.InWorkTree(c.patchName(ch.name)), ch.after.isLink() && gitpath.FoldsTo(base, ".gitmodules"):
		ch.omitted = "git takes no such file in a patch"
	case ch.after == nil:
	case repositories.Obeys(ch.name), repositories.Has(path.Dir(ch.name)) && gitpath.FoldsTo(base, "index"):
		ch.omitted = gitpath.ReasonObeyed
	default:
		c.checkParents(ch)
	}
}

// checkParents omits a file whose path passes through something that will be no directory.
func (c *comparison) checkParents(ch *change) {
	for dir := path.Dir(ch.name); dir != c.Current.Dir; dir = path.Dir(dir) {
		above := c.changes[dir]
		if above == nil && c.baseline.files[dir] != nil || above != nil && (above.after != nil || above.omitted != "") {
			ch.lose("its path passes through a file or a link")
		}
	}
}

// patchName starts at the top of the repository if there is one, as `git apply` expects.
func (c *comparison) patchName(name string) string {
	for _, s := range c.Baseline {
		if _, covers := below(s.Dir, c.Current.Dir+"/"); covers && s.Options != nil && s.Options.RepositoryPrefix != nil {
			rest, _ := below(s.Dir, name)
			return string(s.Options.RepositoryPrefix) + rest
		}
	}
	rest, _ := below(c.Current.Dir, name)
	return rest
}

func (c *comparison) report(ctx context.Context, p *patch, changes []*change) (*Result, error) {
	result := &Result{Summary: c.summary}
	for _, ch := range changes {
		// Reading a file may have shown it to be gone, or as it was.
		if !ch.differs() {
			continue
		}
		// The file above may have been omitted since.
		if ch.omitted == "" && ch.after != nil {
			c.checkParents(ch)
		}
		name, _ := below(c.Current.Dir, ch.name)
		f := &v1.FileDiff{Path: text(name), Kind: v1.FileDiffKind_FILE_DIFF_KIND_MODIFIED, Omitted: text(ch.omitted), Lost: ch.lost}
		if ch.before == nil {
			f.Kind = v1.FileDiffKind_FILE_DIFF_KIND_ADDED
		} else if ch.after == nil {
			f.Kind = v1.FileDiffKind_FILE_DIFF_KIND_DELETED
		}
		if ch.omitted == "" && p.contents != nil {
			if err := cmp.Or(ctx.Err(), p.add(f, c.patchName(ch.name), ch.before, ch.after)); err != nil {
				return nil, err
			}
		}
		result.Files = append(result.Files, f)
	}
	return result, nil
}

func text(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }

// below returns name relative to dir, if it is inside.
func below(dir, name string) (rest string, ok bool) {
	return strings.CutPrefix(name, strings.TrimSuffix(dir, "/")+"/")
}
