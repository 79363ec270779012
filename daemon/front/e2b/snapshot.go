package e2b

import (
	"cmp"
	"crypto/rand"
	"net/http"
	"slices"
	"strings"

	"glovebox/daemon/fault"
	v1 "glovebox/proto/glovebox/v1"
)

// unnamedPrefix begins the name of a snapshot that its client gave none, since only one with a name outlives its sandbox.
const unnamedPrefix = "e2b-snapshot."

type snapshotInfo struct {
	ID    string   `json:"snapshotID"`
	Names []string `json:"names"`
}

func describeSnapshot(s *v1.Snapshot) snapshotInfo {
	if strings.HasPrefix(s.Name, unnamedPrefix) {
		return snapshotInfo{s.Id, []string{}}
	}
	return snapshotInfo{s.Id, []string{s.Name}}
}

// isListed leaves out a template's own, and the cache of builds, whose name has a colon.
func isListed(s *v1.Snapshot) bool {
	return s.Name != "" && !strings.HasPrefix(s.Name, startedPrefix) && !strings.Contains(s.Name, ":")
}

func createSnapshot(w http.ResponseWriter, r *http.Request, s *sandbox) error {
	var req struct {
		Name   string `json:"name"`
		Memory *bool  `json:"memory"`
	}
	err := readBody(w, r, &req)
	if err := cmp.Or(err, asked(isFalse(req.Memory)).refuse("a snapshot of the file system alone", "use `glovebox image commit`")); err != nil {
		return err
	}
	name := cmp.Or(req.Name, unnamedPrefix+strings.ToLower(rand.Text()))
	made, err := s.API.Snapshots.CreateSnapshot(r.Context(), &v1.CreateSnapshotRequest{SessionId: s.Id, Name: name})
	if err != nil {
		return err
	}
	return reply(w, http.StatusCreated, describeSnapshot(made.Snapshot))
}

// listSnapshots gives the newest first. A page's token is the id of its first.
func listSnapshots(w http.ResponseWriter, r *http.Request, c caller) error {
	query, err := readQuery(r, "sandboxID", "name", "limit", "nextToken")
	limit, limitErr := pageLimit(query)
	if err := cmp.Or(err, limitErr); err != nil {
		return err
	}
	all, err := c.API.ListSnapshots(r.Context(), &v1.ListSnapshotsRequest{SessionId: query.Get("sandboxID"), Named: true})
	if err != nil && fault.Of(err) != fault.SessionNotFound {
		return err
	}
	slices.Reverse(all)
	if first := query.Get("nextToken"); first != "" {
		i := slices.IndexFunc(all, func(s *v1.Snapshot) bool { return s.Id == first })
		if i < 0 {
			return invalid("nextToken is not one that a list returned, or its snapshot is gone: list from the start")
		}
		all = all[i:]
	}
	page := []snapshotInfo{}
	for _, s := range all {
		if name := query.Get("name"); !isListed(s) || name != "" && name != s.Name && name != s.Id {
			continue
		} else if len(page) == limit {
			w.Header().Set("X-Next-Token", s.Id)
			break
		}
		page = append(page, describeSnapshot(s))
	}
	return reply(w, http.StatusOK, page)
}
