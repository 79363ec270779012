package session

import v1 "glovebox/proto/glovebox/v1"

// state is where a session is in its life. Its text belongs to the store's format.
type state string

const (
	starting state = "starting"
	running  state = "running"
	// stalled has a VM that stands still until the host's disk has room.
	stalled state = "stalled"
	// frozen keeps new calls off the VM while a snapshot is taken.
	frozen        state = "frozen"
	frozenStalled state = "frozen-stalled"
	// paused was asked for, or came at the end of the lifetime.
	paused state = "paused"
	// idle is paused until anyone needs it, for lack of calls or within a rewind, and drained by the operator's drain.
	idle    state = "idle"
	drained state = "drained"
	// moving is paused on its way to another host, which wakes it.
	moving state = "moving"
	// resuming has loaded its memory into a VM, which may have written to the disk since.
	resuming state = "resuming"
	// unattached was running under an engine that died, and its VM is yet to be taken over.
	unattached         state = "unattached"
	unattachedResuming state = "unattached-resuming"
	// stopped has its disk, and has lost its processes.
	stopped state = "stopped"
	ended   state = "ended"
)

// event is what moves a session from one state to another.
type event string

const (
	evStart   event = "start"   // the first VM has answered
	evStall   event = "stall"   // the CPUs were stopped for lack of space
	evUnstall event = "unstall" // and run again
	evFreeze  event = "freeze"  // a snapshot begins
	evThaw    event = "thaw"    // and the VM goes on after it
	evPause   event = "pause"
	evIdle    event = "idle"
	evDrain   event = "drain"
	evLoad    event = "load"    // the stored memory is in a VM that has not run yet
	evResume  event = "resume"  // that VM has answered
	evBoot    event = "boot"    // a VM that booted the disk has answered
	evInherit event = "inherit" // this engine found the session among a dead one's
	evAttach  event = "attach"  // and has taken its VM over
	evLose    event = "lose"    // the VM died, or the stored memory was given up
	evRewind  event = "rewind"  // a snapshot's memory and files are staged to replace the session's
	evMove    event = "move"    // a pause for a move
	evRecover event = "recover" // its host was lost, and its last upload replaces what it had there
	evEnd     event = "end"
)

// transitions is every change of state. Any other is refused.
var transitions = map[state]map[event]state{
	starting:           {evStart: running, evEnd: ended},
	running:            {evStall: stalled, evFreeze: frozen, evInherit: unattached, evLose: stopped, evRewind: idle, evRecover: moving, evEnd: ended},
	stalled:            {evUnstall: running, evFreeze: frozenStalled, evInherit: unattached, evLose: stopped, evRewind: idle, evRecover: moving, evEnd: ended},
	frozen:             {evStall: frozenStalled, evThaw: running, evPause: paused, evIdle: idle, evDrain: drained, evMove: moving, evEnd: ended},
	frozenStalled:      {evUnstall: frozen, evThaw: stalled, evPause: paused, evIdle: idle, evDrain: drained, evMove: moving, evEnd: ended},
	paused:             {evPause: paused, evLoad: resuming, evBoot: running, evLose: stopped, evRewind: idle, evEnd: ended},
	idle:               {evPause: paused, evLoad: resuming, evBoot: running, evLose: stopped, evRewind: idle, evEnd: ended},
	drained:            {evPause: paused, evLoad: resuming, evBoot: running, evLose: stopped, evRewind: idle, evEnd: ended},
	moving:             {evPause: paused, evLoad: resuming, evBoot: running, evLose: stopped, evRewind: idle, evEnd: ended},
	resuming:           {evResume: running, evPause: paused, evIdle: idle, evDrain: drained, evMove: moving, evInherit: unattachedResuming, evLose: stopped, evEnd: ended},
	unattached:         {evAttach: running, evLose: stopped, evEnd: ended},
	unattachedResuming: {evResume: running, evPause: paused, evIdle: idle, evDrain: drained, evMove: moving, evLose: stopped, evEnd: ended},
	stopped:            {evBoot: running, evPause: paused, evIdle: idle, evDrain: drained, evRewind: idle, evRecover: idle, evEnd: ended},
	ended:              {},
}

// access is what a caller that wants the guest does. New work and Continuing
// work differ only where the name says so.
type access int

const (
	accessLease access = iota
	accessWait
	accessWake
	// accessStalled refuses new work, and has Continuing work wait.
	accessStalled
	// accessWakeIfNew has Continuing work wait.
	accessWakeIfNew
	// accessWakeAfterDrain has Continuing work wait until a release or the next daemon.
	accessWakeAfterDrain
	accessNone
)

const (
	apiStarting = v1.SessionState_SESSION_STATE_STARTING
	apiRunning  = v1.SessionState_SESSION_STATE_RUNNING
	apiPaused   = v1.SessionState_SESSION_STATE_PAUSED
	apiStopped  = v1.SessionState_SESSION_STATE_STOPPED
	apiEnded    = v1.SessionState_SESSION_STATE_ENDED
)

// traits says what each state means.
var traits = map[state]struct {
	api    v1.SessionState
	access access
	// storedAs is set for a state that means nothing once its engine is gone.
	storedAs state
	// chargesVM counts the vCPUs and the memory, and attached says that Session.vm can be used.
	chargesVM, attached bool
}{
	starting:           {api: apiStarting, access: accessWait, chargesVM: true},
	running:            {api: apiRunning, access: accessLease, chargesVM: true, attached: true},
	stalled:            {api: apiRunning, access: accessStalled, chargesVM: true, attached: true},
	frozen:             {api: apiRunning, access: accessWait, chargesVM: true, attached: true, storedAs: running},
	frozenStalled:      {api: apiRunning, access: accessStalled, chargesVM: true, attached: true, storedAs: stalled},
	paused:             {api: apiPaused, access: accessWakeIfNew},
	idle:               {api: apiPaused, access: accessWake},
	drained:            {api: apiPaused, access: accessWakeAfterDrain},
	moving:             {api: apiPaused, access: accessWake},
	resuming:           {api: apiPaused, access: accessWake, chargesVM: true},
	unattached:         {api: apiRunning, access: accessWake, chargesVM: true, storedAs: running},
	unattachedResuming: {api: apiPaused, access: accessWake, chargesVM: true, storedAs: resuming},
	stopped:            {api: apiStopped, access: accessWake},
	ended:              {api: apiEnded, access: accessNone},
}

// pauseEvents gives the event that leads to each kind of pause.
var pauseEvents = map[state]event{paused: evPause, idle: evIdle, drained: evDrain, moving: evMove}

func (st state) isStalled() bool    { return traits[st].access == accessStalled }
func (st state) isUnattached() bool { return st == unattached || st == unattachedResuming }

// Why a session is in its state, for a person.
const (
	reasonAsked     = "it was told to pause"
	reasonDrained   = "the host was drained"
	reasonMoving    = "it is moving to another host"
	reasonExpired   = "its lifetime ran out"
	reasonIdle      = "it was idle"
	reasonTooOld    = "it reached the greatest age that this host allows"
	reasonAbandoned = "it was paused for as long as this host allows"
	reasonBooted    = "booted from its disk"
	reasonResumed   = "resumed"
	reasonStalled   = "its VM stands still until the host's disk has room"
	reasonUnstalled = "the host's disk has room again"
)
