package service

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"glovebox/daemon/fault"
	"glovebox/daemon/guest"
	"glovebox/internal/text"
	"glovebox/internal/wait"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	// The wait between two checks doubles from the first to the second. An image's own
	// interval suits a running service, and would add up to half a minute to each start.
	minPause, maxPause = 50 * time.Millisecond, time.Second
	checkTimeout       = time.Minute
	// settleTime is how long a service with no check must last.
	settleTime = time.Second
	tailBytes  = 2048
)

// AwaitReady returns once a started service's check has passed. connect is asked before each one.
func AwaitReady(ctx context.Context, s *v1.Service, timeout time.Duration, connect func(context.Context) (v1.ProcessServiceClient, error)) error {
	w := watch{service: s, began: time.Now(), timeout: timeout}
	for pause := minPause; ; pause = min(2*pause, maxPause) {
		processes, err := connect(ctx)
		if err != nil {
			return err
		}
		// A pause or a snapshot drops the link.
		if ready, err := w.poll(ctx, processes); ready || err != nil && (status.Code(err) != codes.Unavailable || w.left() <= 0) {
			return err
		}
		if err := wait.Sleep(ctx, pause); err != nil {
			return err
		}
	}
}

type watch struct {
	service *v1.Service
	began   time.Time
	timeout time.Duration
	// lastCheck says how the check last failed.
	lastCheck string
}

func (w *watch) left() time.Duration { return w.timeout - time.Since(w.began) }

// poll lets a command that ends well have started what it left running.
func (w *watch) poll(ctx context.Context, processes v1.ProcessServiceClient) (ready bool, err error) {
	ready = time.Since(w.began) >= settleTime
	if len(w.service.ReadyCommand) > 0 {
		if ready, err = w.check(ctx, processes); err != nil {
			return false, err
		}
	}
	p, err := Find(ctx, processes, w.service)
	switch exit := p.GetExit(); {
	case err != nil:
		return false, err
	case exit.GetOutOfMemory() && exit.GetCode() != 0:
		return false, failure(ctx, processes, p, "ran out of memory: raise --memory")
	case exit.GetCode() != 0:
		return false, failure(ctx, processes, p, fmt.Sprintf("ended with status %d", exit.Code))
	case !ready && w.left() <= 0:
		return false, failure(ctx, processes, p, fmt.Sprintf("was not ready within %s, which --ready-timeout sets%s", w.timeout, w.lastCheck))
	}
	return ready, nil
}

func (w *watch) check(ctx context.Context, processes v1.ProcessServiceClient) (passed bool, _ error) {
	limit := min(checkTimeout, max(w.left(), time.Second))
	// The guest's own timer is not trusted.
	ctx, cancel := context.WithTimeout(ctx, limit+checkTimeout)
	defer cancel()
	spec := &v1.ProcessSpec{Argv: w.service.ReadyCommand, User: w.service.User, Cwd: w.service.Cwd, Timeout: durationpb.New(limit)}
	var output text.Tail
	exit, err := guest.RunUnlisted(ctx, processes, spec, &output)
	if refused(err) {
		return false, fault.ServiceFailed.New("the service's check cannot run: %s", status.Convert(err).Message())
	} else if err != nil {
		return false, err
	}
	// One that the deadline cut short says less than the one before.
	if !exit.TimedOut || w.lastCheck == "" {
		w.lastCheck = fmt.Sprintf("; its check ended with status %d, and printed %q", exit.Code, text.Clip(output.String(), 500))
	}
	return exit.Code == 0, nil
}

// failure adds the end of the service's output, as far as that can be read.
func failure(ctx context.Context, processes v1.ProcessServiceClient, p *v1.Process, what string) error {
	size := p.GetOutputSize()
	if size == 0 {
		return fault.ServiceFailed.New("the service printed nothing, and %s", what)
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	var output text.Tail
	at := size - min(size, tailBytes)
	stream, err := processes.AttachProcess(ctx, &v1.AttachProcessRequest{ProcessId: p.Id, Offset: at})
	for err == nil && at < size {
		var reply *v1.AttachProcessResponse
		reply, err = stream.Recv()
		n, _ := output.Write(reply.GetOutput().GetData())
		at += uint64(n)
	}
	return fault.ServiceFailed.New("the service %s\nIts output ends with:\n%s", what, output.String())
}
