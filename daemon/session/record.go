package session

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"glovebox/daemon/machine"
	"glovebox/daemon/quota"
	"glovebox/daemon/store"
	"glovebox/network/policy"
	v1 "glovebox/proto/glovebox/v1"
)

const detailVersion = 2

// record is all that is stored of a session. A published one is never changed in place.
type record struct {
	// info takes its State and Stalled from detail.State.
	info *v1.Session
	detail
	pausedMemoryBytes, baselineBytes uint64
	// epoch rises with each move to another host.
	epoch int64
}

// detail is the part of a record that only the engine reads. Its JSON belongs
// to the store's format, and holds no path of the host.
type detail struct {
	Version int           `json:"version"`
	State   state         `json:"state"`
	Shape   machine.Shape `json:"shape"`
	// User, Env and Cwd are the image's defaults under the session's own.
	User string            `json:"user,omitempty"`
	Env  map[string]string `json:"env,omitempty"`
	Cwd  string            `json:"cwd,omitempty"`
	// ProjectIsWorkDir says that the project directory is WORKDIR only by default.
	ProjectIsWorkDir bool `json:"project_is_workdir,omitempty"`
	// Throwaway says that no daemon made the session.
	Throwaway bool `json:"throwaway,omitempty"`
	// Builder is set if the session builds an image.
	Builder Builder `json:"builder,omitempty"`
	// Trusted says that the operator wrote the policy.
	Trusted bool `json:"trusted,omitempty"`
	// Request is the hash of the spec that came with the idempotency key.
	Request string `json:"request,omitempty"`
	// Answers holds the approvals that last for the session.
	Answers map[string]bool `json:"answers,omitempty"`
	// Loss says why the generation last grew.
	Loss string `json:"loss,omitempty"`

	pauseDetail
}

// pauseDetail is zero unless the API calls the session paused.
type pauseDetail struct {
	PauseTime time.Time `json:"pause_time,omitzero"`
	// Snapshot names the stored memory. A session that was stopped has none.
	Snapshot string `json:"snapshot,omitempty"`
	// Staged names the files of a rewind, which replace the session's before it is used.
	Staged string `json:"staged,omitempty"`
	// LifeLeft is the lifetime that the session resumes with.
	LifeLeft time.Duration `json:"life_left_ns,omitempty"`

	resumeDetail
}

// resumeDetail is zero unless the session is resuming.
type resumeDetail struct {
	// ResumingFrom is the state to go back to.
	ResumingFrom state `json:"resuming_from,omitempty"`
	// ResumingVM has loaded the whole snapshot.
	ResumingVM string `json:"resuming_vm,omitempty"`
	// DiskStamp is from before that VM ran. The snapshot matches the disk only while the stamp does.
	DiskStamp string `json:"resuming,omitempty"`
}

func (r record) clone() record {
	r.info = proto.CloneOf(r.info)
	r.Answers = maps.Clone(r.Answers)
	return r
}

// apply makes a transition, with all that follows from the two states alone. An
// empty reason keeps the one before.
func (r *record) apply(ev event, reason string, now time.Time) error {
	from, info := r.State, r.info
	to, allowed := transitions[from][ev]
	if !allowed {
		return fmt.Errorf("session %s is %s, and so cannot %s", info.Id, from, ev)
	}
	wasPaused := info.State == apiPaused
	r.State, info.State = to, traits[to].api
	// An unattached VM stands as its last engine left it.
	if to != unattached && info.Stalled != to.isStalled() {
		if info.Stalled = to.isStalled(); info.Stalled {
			reason = reasonStalled
		} else {
			reason = cmp.Or(reason, reasonUnstalled)
		}
	}
	info.Reason = cmp.Or(reason, info.Reason)
	switch isPaused := info.State == apiPaused; {
	case isPaused && !wasPaused:
		if r.LifeLeft = info.ExpireTime.AsTime().Sub(now); r.LifeLeft <= 0 {
			r.LifeLeft = info.Spec.Lifetime.AsDuration()
		}
		r.PauseTime, info.ExpireTime = now, nil
	case wasPaused && !isPaused:
		if to != ended {
			info.ExpireTime = timestamppb.New(now.Add(r.LifeLeft))
		}
		r.pauseDetail, r.pausedMemoryBytes = pauseDetail{}, 0
	}
	switch ev {
	case evStart:
		// Building a template is not taken from the session's life.
		info.ExpireTime, info.Generation = timestamppb.New(now.Add(info.Spec.Lifetime.AsDuration())), max(info.Generation, 1)
	case evLoad:
		r.ResumingFrom = from
	case evPause, evIdle, evDrain, evMove:
		r.resumeDetail = resumeDetail{}
	case evLose, evRewind, evRecover:
		r.Loss = reason
		info.Generation++
	case evEnd:
		info.EndTime, r.Env = timestamppb.New(now), nil
		if from == starting {
			// A copy had its source's, and has never run.
			info.Generation = 0
		}
	}
	return nil
}

// setLifetime makes the session live this long from now, or from its resume. Zero changes nothing.
func (r *record) setLifetime(lifetime time.Duration) {
	switch {
	case lifetime == 0:
	case r.info.State == apiPaused:
		r.LifeLeft = lifetime
	default:
		r.info.ExpireTime = timestamppb.New(time.Now().Add(lifetime))
	}
}

// usage is what the session's tenant is charged.
func (r record) usage() quota.Usage {
	if r.State == ended {
		return quota.Usage{}
	}
	u := quota.Usage{Sessions: 1, DiskBytes: r.Shape.DiskBytes, PausedMemoryBytes: r.pausedMemoryBytes, BaselineBytes: r.baselineBytes}
	if traits[r.State].chargesVM {
		return r.withVM(u)
	}
	return u
}

func (r record) withVM(u quota.Usage) quota.Usage {
	u.VMs, u.VCPUs, u.MemoryBytes, u.VMDiskBytes = 1, r.Shape.VCPUs, r.Shape.MemoryBytes, r.Shape.DiskBytes
	return u
}

// stateChange is the state as the journal gives it.
func (r record) stateChange() *v1.StateChanged {
	return &v1.StateChanged{State: r.info.State, Reason: r.info.Reason, Generation: r.info.Generation, Stalled: r.info.Stalled}
}

func (r record) encode() (store.Session, error) {
	r.Version, r.State = detailVersion, cmp.Or(traits[r.State].storedAs, r.State)
	detail, err := json.Marshal(r.detail)
	u := r.usage()
	return store.Session{
		Info: r.info, Detail: detail, PausedMemoryBytes: r.pausedMemoryBytes, BaselineBytes: r.baselineBytes,
		Epoch: r.epoch, VCPUs: u.VCPUs, MemoryBytes: u.MemoryBytes, DiskBytes: u.DiskBytes,
	}, err
}

func decodeRecord(row store.Session) (record, error) {
	r := record{info: row.Info, pausedMemoryBytes: row.PausedMemoryBytes, baselineBytes: row.BaselineBytes, epoch: row.Epoch}
	if err := json.Unmarshal(row.Detail, &r.detail); err != nil {
		return r, fmt.Errorf("read session %s's record: %w", row.Info.Id, err)
	}
	if r.Version < detailVersion {
		r.upgrade()
	}
	if _, known := transitions[r.State]; !known {
		return r, fmt.Errorf("read session %s's record: its state %q is not known", row.Info.Id, r.State)
	}
	return r, nil
}

// upgrade works out the state of a version 1 record, which had only the API's.
func (r *record) upgrade() {
	r.info.Spec.Policy = policy.Upgrade(r.info.Spec.Policy)
	r.State = map[v1.SessionState]state{apiStarting: starting, apiRunning: running, apiPaused: paused, apiStopped: stopped, apiEnded: ended}[r.info.State]
	if r.info.Stalled {
		r.State = stalled
	}
	if r.State != paused {
		r.pauseDetail = pauseDetail{}
		return
	}
	r.State = cmp.Or(map[string]state{"it was idle": idle, "the host was drained": drained}[r.info.Reason], paused)
	if r.DiskStamp != "" {
		r.State, r.ResumingFrom = resuming, r.State
	}
}
