// Package snapshot keeps the catalog of the snapshots that users and tasks have
// saved: what each holds, what its tenant is charged, and its removal. Package
// session takes and restores them.
//
// A snapshot is a machine.Dir that stands alone, so removing one never affects another.
package snapshot

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"glovebox/daemon/fault"
	"glovebox/daemon/machine"
	"glovebox/daemon/store"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	// MemoryName is the machine's snapshot within the directory.
	MemoryName   = "memory"
	idPrefix     = "snap-"
	guestVersion = 1
)

// Snapshot is one that is ready, or between Begin and Finish.
type Snapshot struct {
	store.Snapshot
	Guest Guest
}

// Guest is what a session must know of the guest in a snapshot. Its JSON belongs to the store's format.
type Guest struct {
	Version int           `json:"version"`
	Shape   machine.Shape `json:"shape"`
	// Image is the name that the session was asked for with.
	Image            string            `json:"image"`
	User             string            `json:"user,omitempty"`
	Env              map[string]string `json:"env,omitempty"`
	Cwd              string            `json:"cwd,omitempty"`
	WorkDir          string            `json:"work_dir,omitempty"`
	ProjectDir       string            `json:"project_dir,omitempty"`
	ProjectIsWorkDir bool              `json:"project_is_workdir,omitempty"`
	BaselineBytes    uint64            `json:"baseline_bytes,omitempty"`
	Service          *v1.Service       `json:"service,omitempty"`
	// Generation is the session's, and Running names its processes that had not exited.
	Generation uint32   `json:"generation"`
	Running    []string `json:"running,omitempty"`
}

// NamesOwner is whose DNS names the guest has cached: a snapshot that outlives its session has a copy.
func (s Snapshot) NamesOwner() string {
	if s.Info.Name != "" {
		return s.Info.Id
	}
	return s.Info.SessionId
}

// Get finds a tenant's snapshot by its id or name.
func (c *Catalog) Get(ctx context.Context, tenant, idOrName string) (Snapshot, error) {
	row, err := c.cfg.Store.Snapshot(ctx, tenant, idOrName)
	if errors.Is(err, store.ErrNotFound) {
		return Snapshot{}, NotFound(idOrName)
	} else if err != nil {
		return Snapshot{}, err
	}
	s := Snapshot{Snapshot: row}
	if err := json.Unmarshal(row.Detail, &s.Guest); err != nil {
		return s, fmt.Errorf("read snapshot %s's record: %w", row.Info.Id, err)
	}
	return s, nil
}

// NotFound is the error for a snapshot that the caller cannot see.
func NotFound(idOrName string) error {
	return fault.SnapshotNotFound.New("there is no snapshot %.64q: see `glovebox snapshot list`", idOrName)
}

// List returns a page of a tenant's snapshots.
func (c *Catalog) List(ctx context.Context, tenant string, req *v1.ListSnapshotsRequest, pageSize int) (*v1.ListSnapshotsResponse, error) {
	after, err := strconv.ParseInt(cmp.Or(req.PageToken, "0"), 10, 64)
	if err != nil {
		return nil, fault.Invalid.New("the page token is not one that a list returned")
	}
	rows, err := c.cfg.Store.Snapshots(ctx, store.SnapshotFilter{
		State: store.SnapshotReady, Tenant: tenant, Session: req.SessionId, Named: req.Named, After: after, Limit: pageSize + 1,
	})
	page := &v1.ListSnapshotsResponse{}
	if len(rows) > pageSize {
		rows = rows[:pageSize]
		page.NextPageToken = strconv.FormatInt(rows[pageSize-1].Sequence, 10)
	}
	for _, row := range rows {
		page.Snapshots = append(page.Snapshots, row.Info)
	}
	return page, err
}

// Step finds a step of the task that a timeline ends in: the one that it passes, or else the newest.
func (c *Catalog) Step(ctx context.Context, now store.Timeline, number uint32) (found *v1.Snapshot, _ error) {
	task, err := c.cfg.Store.TaskOffset(ctx, now)
	if errors.Is(err, store.ErrNotFound) {
		return nil, fault.SnapshotNotFound.New("session %s has no task, and so no steps: name a snapshot", now.Session)
	} else if err != nil {
		return nil, err
	}
	all, err := c.ready(ctx, now.Session)
	if err != nil {
		return nil, err
	}
	for _, row := range slices.Backward(all) {
		if info := row.Info; info.Step != nil && *info.Step == number && row.Task == task {
			if now.Passes(info.Offset) {
				return info, nil
			}
			found = cmp.Or(found, info)
		}
	}
	if found == nil {
		return nil, fault.SnapshotNotFound.New("session %s's task has no snapshot of step %d: see `glovebox session snapshots %[1]s`; "+
			"a task takes them with --snapshot-steps, and keeps the newest %[3]d", now.Session, number, keptSteps)
	}
	return found, nil
}

func (c *Catalog) ready(ctx context.Context, session string) ([]store.Snapshot, error) {
	return c.cfg.Store.Snapshots(ctx, store.SnapshotFilter{State: store.SnapshotReady, Session: session})
}
