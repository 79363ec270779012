package brain

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"

	"glovebox/daemon/fault"
	"glovebox/daemon/store"
	v1 "glovebox/proto/glovebox/v1"
)

// maxID bounds the id of a request or of a tool call.
const maxID = 128

type userRequest interface {
	proto.Message
	GetRequestId() string
}

// request journals the steps that prepare makes of a user's request, sees to it that a
// loop will answer, and returns the first step's event. A repeated request gets
// that event again, whatever has become of the session.
func (b *Brain) request(ctx context.Context, box sandbox, r userRequest, prepare func(*sessionAgent) ([]*v1.AgentEvent, error)) (first *v1.Event, err error) {
	info := box.Info()
	if first, err = b.findRequest(ctx, info.GetId(), r); first != nil || err != nil {
		return first, err
	}
	if err := b.Journal.CheckRoom(ctx, info.GetTenant()); err != nil {
		return nil, err
	}
	if err := box.Wake(ctx); err != nil {
		return nil, err
	}
	err = b.with(box, func(s *sessionAgent) (err error) {
		// The same request may have come twice at once.
		if first, err = b.findRequest(ctx, s.id, r); first != nil || err != nil {
			return err
		}
		steps, err := prepare(s)
		if err != nil {
			return err
		}
		runID := newRunID()
		if run := s.transcript.run; run != nil && run.session == s.id {
			runID = run.id
		}
		identify(steps[0], r)
		if first, err = s.writeLocked(ctx, ofRun(runID, steps...)...); err == nil {
			s.resume()
		}
		return err
	})
	return first, err
}

// findRequest returns the event of an earlier request with r's id, or nil.
func (b *Brain) findRequest(ctx context.Context, session string, r userRequest) (*v1.Event, error) {
	if r.GetRequestId() == "" {
		return nil, nil
	} else if len(r.GetRequestId()) > maxID {
		return nil, fault.Invalid.New("a request id has at most %d bytes", maxID)
	}
	earlier, err := b.Store.RequestedStep(ctx, session, r.GetRequestId())
	if errors.Is(err, store.ErrNotFound) {
		return nil, nil
	} else if err == nil && !bytes.Equal(earlier.GetAgent().GetRequestDigest(), digest(r)) {
		return nil, fault.RequestReused.New("the request id %q belongs to a different request: choose a new id", r.GetRequestId())
	}
	return earlier, err
}

// identify lets findRequest find a request by its first step.
func identify(first *v1.AgentEvent, r userRequest) *v1.AgentEvent {
	if id := r.GetRequestId(); id != "" {
		first.RequestId, first.RequestDigest = id, digest(r)
	}
	return first
}

func ofRun(id string, steps ...*v1.AgentEvent) []*v1.AgentEvent {
	for _, step := range steps {
		step.RunId = id
	}
	return steps
}

func newRunID() string {
	var random [10]byte
	rand.Read(random[:])
	return fmt.Sprintf("run-%x", random)
}

// digest must stay the same across releases, so it takes no message that has a map.
func digest(m proto.Message) []byte {
	encoded, _ := proto.MarshalOptions{Deterministic: true}.Marshal(m) // it was decoded from such bytes
	sum := sha256.Sum256(encoded)
	return sum[:]
}
