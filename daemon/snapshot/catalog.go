package snapshot

import (
	"context"
	"encoding/json"
	"regexp"
	"sync"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/types/known/timestamppb"

	"glovebox/daemon/fault"
	"glovebox/daemon/journal"
	"glovebox/daemon/machine"
	"glovebox/daemon/quota"
	"glovebox/daemon/step"
	"glovebox/daemon/store"
	"glovebox/images"
	"glovebox/internal/keyedlock"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	// A session has up to maxSaved snapshots that were asked for, and its newest keptSteps steps.
	maxSaved  = 1000
	keptSteps = 100
)

var (
	validName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,62}$`)
	likeAnID  = regexp.MustCompile(`^` + idPrefix + `[a-z2-7]{20}$`)
)

// CheckName refuses a name that a caller may not give. The empty one is none.
func CheckName(name string) error {
	if name != "" && (!validName.MatchString(name) || likeAnID.MatchString(name)) {
		return fault.Invalid.New("snapshot name %.80q: use up to 63 letters, digits and \"_.-\", starting with a letter or a digit, and not like a snapshot's id", name)
	}
	return nil
}

// Config is what a Catalog needs.
type Config struct {
	Store    *store.Store
	Journal  *journal.Journal
	Ledger   *quota.Ledger
	Steps    step.Runner
	StateDir string
	// RemoveDir is machine.Host's.
	RemoveDir func(id, imageDigest string) error
	// Remote is set on a fleet's host.
	Remote Remote
}

// Catalog is one engine's access to the snapshots.
//
// A snapshot is charged for the blocks that it does not share with its session's
// snapshot before it. So every block is paid for, and most of them once.
type Catalog struct {
	cfg Config
	// sessions has a lock for each session's snapshots, which is held while one is
	// charged, dropped or copied. It comes after the session's transition lock.
	sessions keyedlock.Set

	mu sync.Mutex // guards accounts
	// accounts has one for each session that has snapshots.
	accounts map[string]*quota.Account
}

// New returns a catalog that has charged no one yet.
func New(cfg Config) *Catalog { return &Catalog{cfg: cfg, accounts: map[string]*quota.Account{}} }

// WithoutEngine returns a catalog that only lists and removes.
func WithoutEngine(s *store.Store, assets *images.Store, stateDir string, logger hclog.Logger) *Catalog {
	return New(Config{
		Store: s, Ledger: quota.NewLedger(quota.Usage{}, 0), Steps: step.Runner{Logger: logger}, StateDir: stateDir,
		RemoveDir: func(id, imageDigest string) error { return machine.RemoveDir(stateDir, assets, id, imageDigest) },
	})
}

// Load charges tenants for the snapshots that are stored.
func (c *Catalog) Load(ctx context.Context) error {
	all, err := c.cfg.Store.Snapshots(ctx, store.SnapshotFilter{State: store.SnapshotReady})
	bySession := map[string][]store.Snapshot{}
	for _, row := range all {
		bySession[row.Info.SessionId] = append(bySession[row.Info.SessionId], row)
	}
	for session, rows := range bySession {
		c.account(rows[0].Tenant, session).Hold(quota.OfSnapshots(rows))
	}
	return err
}

func (c *Catalog) account(tenant, session string) *quota.Account {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.accounts[session] == nil {
		c.accounts[session] = c.cfg.Ledger.Open(tenant)
	}
	return c.accounts[session]
}

// recount brings a session's account in line with the store. It needs the session's lock.
func (c *Catalog) recount(tenant, session string) error {
	if c.cfg.Store.InFleet() {
		return nil
	}
	rows, err := c.ready(context.Background(), session)
	if err != nil {
		return err
	}
	if c.account(tenant, session).Hold(quota.OfSnapshots(rows)); len(rows) == 0 {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.accounts, session)
	}
	return nil
}

// Dir returns a snapshot's directory.
func (c *Catalog) Dir(id string) machine.Dir { return machine.DirOf(c.cfg.StateDir, id) }

// added measures a snapshot against the last of those before it.
func (c *Catalog) added(id string, before []store.Snapshot) uint64 {
	var previous string
	if len(before) > 0 {
		previous = c.Dir(before[len(before)-1].Info.Id).Path()
	}
	return quota.Added(c.Dir(id).Path(), previous)
}

// Begin gives s an id, and stores it before it has a file. The caller holds its
// session's transition lock until Finish, or RemoveUnfinished, has followed.
func (c *Catalog) Begin(ctx context.Context, s *Snapshot) error {
	info := s.Info
	if info.Step == nil {
		others, err := c.ready(ctx, info.SessionId)
		if err != nil {
			return err
		} else if len(others)-len(steps(others)) >= maxSaved {
			return fault.OverLimit.New("session %s has %d snapshots, which is the limit: remove some with `glovebox snapshot rm`", info.SessionId, maxSaved)
		}
	}
	info.Id, info.CreateTime = idPrefix+machine.NewID(), timestamppb.Now()
	return c.cfg.Steps.Do("record the snapshot", func() error {
		return c.cfg.Store.WriteFor(ctx, s.Tenant, 0, func(tx *store.Tx) error {
			if inserted, err := tx.InsertSnapshot(s.Snapshot); err != nil || inserted {
				return err
			}
			return fault.AlreadyExists.New("there is a snapshot named %q already: choose another name, or run `glovebox snapshot rm %[1]s`", info.Name)
		})
	})
}

// Finish makes a snapshot ready once its files are on disk, if its tenant has room for them.
func (c *Catalog) Finish(ctx context.Context, tenant *v1.Tenant, s *Snapshot) (err error) {
	info := s.Info
	if err := c.cfg.Steps.Do("sync the snapshot", c.Dir(info.Id).Sync); err != nil {
		return err
	}
	s.Guest.Version = guestVersion
	if s.Detail, err = json.Marshal(s.Guest); err != nil {
		return err
	}
	if c.cfg.Remote != nil {
		return c.finishInFleet(ctx, s)
	}
	unlock, err := c.sessions.Lock(ctx, info.SessionId)
	if err != nil {
		return err
	}
	defer unlock()
	before, err := c.ready(ctx, info.SessionId)
	if err != nil {
		return err
	}
	info.SizeBytes = c.added(info.Id, before) + uint64(len(s.Detail))
	account, charge := c.account(s.Tenant, info.SessionId), quota.OfSnapshots(append(before, s.Snapshot))
	release, err := c.cfg.Ledger.Reserve(tenant, charge, account)
	if err != nil {
		return err
	}
	defer release()
	if err = c.commit(ctx, s, func(tx *store.Tx) error { return tx.FinishSnapshot(s.Snapshot) }); err == nil {
		account.Hold(charge)
	}
	return err
}

// commit journals a snapshot, together with the change that makes it ready.
func (c *Catalog) commit(ctx context.Context, s *Snapshot, finish func(*store.Tx) error) error {
	info := s.Info
	return c.cfg.Steps.Do("save the snapshot", func() error {
		return c.cfg.Journal.Commit(ctx, info.SessionId, func(tx *store.Tx) error {
			if info.Name != "" {
				if err := tx.CopyNames(info.SessionId, s.NamesOwner()); err != nil {
					return err
				}
			}
			return finish(tx)
		}, &v1.Event{Kind: &v1.Event_SnapshotTaken{SnapshotTaken: info}})
	})
}

// Use calls use with the snapshot's directory, which is not removed meanwhile.
func (c *Catalog) Use(ctx context.Context, s Snapshot, use func(machine.Dir) error) error {
	unlock, err := c.sessions.Lock(ctx, s.Info.SessionId)
	if err != nil {
		return err
	}
	defer unlock()
	if _, err := c.Get(ctx, s.Tenant, s.Info.Id); err != nil {
		return err
	}
	if err := c.fetch(ctx, s); err != nil {
		return err
	}
	return use(c.Dir(s.Info.Id))
}
