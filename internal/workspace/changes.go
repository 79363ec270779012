package workspace

import (
	v1 "glovebox/proto/glovebox/v1"
)

// Kinds of change.
const (
	Added    = "added"
	Modified = "modified"
	Deleted  = "deleted"
)

var kinds = map[v1.FileDiffKind]string{
	v1.FileDiffKind_FILE_DIFF_KIND_ADDED:    Added,
	v1.FileDiffKind_FILE_DIFF_KIND_MODIFIED: Modified,
	v1.FileDiffKind_FILE_DIFF_KIND_DELETED:  Deleted,
}

// A Change is one file that differs from the session's baseline.
type Change struct {
	Path string `json:"path"`
	Kind string `json:"kind"`
}

// Changes compare a guest's project directory with the session's baseline.
type Changes struct {
	Files []Change `json:"files"`
	// Ignored counts the new files that the ignore rules or --exclude cover.
	Ignored int `json:"ignored"`
	// Refs is true when a commit, a branch or a tag was made, moved or removed.
	Refs bool `json:"refs"`
	// Unknown says why there was no comparison.
	Unknown string `json:"unknown,omitempty"`
}

// Any reports whether there may be anything to keep.
func (c Changes) Any() bool { return len(c.Files) > 0 || c.Ignored > 0 || c.Refs || c.Unknown != "" }

func changesOf(diff *v1.DiffSessionResponse) Changes {
	c := Changes{Files: []Change{}, Ignored: int(diff.GetSummary().GetIgnoredFiles()), Refs: diff.GetSummary().GetRefsChanged()}
	for _, f := range diff.GetFiles() {
		c.Files = append(c.Files, Change{f.Path, kinds[f.Kind]})
	}
	return c
}

// NotInPatch lists the changes that a patch does not hold.
func NotInPatch(diff *v1.DiffSessionResponse) (omissions []Omission) {
	for _, f := range diff.GetFiles() {
		if f.Omitted != "" {
			omissions = append(omissions, Omission{Path: f.Path, Reason: f.Omitted, Lost: f.Lost})
		}
	}
	return omissions
}
