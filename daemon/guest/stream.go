package guest

import (
	"context"
	"errors"
	"io"
	"math"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	guestv1 "glovebox/proto/glovebox/guest/v1"
	v1 "glovebox/proto/glovebox/v1"
)

// stream holds a guest to the order and the progress that each streaming call promises.
type stream struct {
	*call
	inner    grpc.ClientStream
	method   string
	oneReply bool

	mu         sync.Mutex // Guards request: Dial sends and receives at once.
	request    any
	received   bool
	position   uint64 // Next output offset, or bytes of a file so far.
	exited     bool
	halfClosed bool
	// timeLeft is the waiting left before a process with a timeout must have
	// ended. Zero is no timeout.
	timeLeft time.Duration
	err      error
}

func (s *stream) Header() (metadata.MD, error) { return nil, nil }
func (s *stream) Trailer() metadata.MD         { return nil }
func (s *stream) Context() context.Context     { return s.ctx }
func (s *stream) CloseSend() error             { return s.inner.CloseSend() }

func (s *stream) SendMsg(m any) error {
	if err := s.client.checkRequest(m); err != nil {
		s.cancel(nil)
		return err
	}
	limit := s.client.timeouts.reply
	switch m.(type) {
	case *guestv1.DialRequest:
		limit = whileAlive
	case *v1.AttachProcessRequest, *v1.ReadFileRequest:
		s.mu.Lock()
		s.request = m
		s.mu.Unlock()
	}
	return s.wait(limit, func() error { return s.inner.SendMsg(m) })
}

func (s *stream) RecvMsg(m any) error {
	if s.err != nil {
		return s.err
	}
	start := time.Now()
	err := s.wait(s.receiveLimit(), func() error { return s.inner.RecvMsg(m) })
	if s.timeLeft > 0 {
		s.timeLeft = max(s.timeLeft-time.Since(start), time.Nanosecond)
	}
	switch {
	case err == nil:
		err = s.check(m)
	case errors.Is(err, io.EOF) && s.method == v1.ProcessService_AttachProcess_FullMethodName && !s.exited:
		err = violation("output ended without an exit")
	case errors.Is(err, io.EOF) && s.method == v1.FileService_ReadFile_FullMethodName && !s.received:
		err = violation("no description of the file")
	}
	s.received, s.err = true, err
	if err != nil || s.oneReply {
		s.cancel(nil)
	}
	return err
}

func (s *stream) receiveLimit() time.Duration {
	switch {
	case s.oneReply, s.method == guestv1.GuestService_ScanDirectory_FullMethodName:
		return s.client.timeouts.disk
	case !s.received || s.exited:
		return s.client.timeouts.reply
	case s.timeLeft > 0:
		return s.timeLeft
	}
	switch s.method {
	case v1.ProcessService_AttachProcess_FullMethodName, v1.FileService_WatchFiles_FullMethodName, guestv1.GuestService_Dial_FullMethodName:
		return whileAlive
	}
	return s.client.timeouts.reply
}

func (s *stream) check(m any) error {
	s.mu.Lock()
	request := s.request
	s.mu.Unlock()
	switch m := m.(type) {
	case *v1.AttachProcessResponse:
		attach, _ := request.(*v1.AttachProcessRequest)
		return s.checkAttach(attach, m)
	case *v1.ReadFileResponse:
		read, _ := request.(*v1.ReadFileRequest)
		s.position += uint64(len(m.GetData()))
		if read.GetLimit() > 0 && s.position > read.GetLimit() {
			return violation("more of a file than was asked for")
		}
		if s.received == (m.GetInfo() != nil) {
			return violation("a file's description is missing or repeated")
		}
		if !s.received {
			return checkFile(m.GetInfo())
		}
	case *v1.WatchFilesResponse:
		if s.received && m.GetName() == "" {
			return violation("a change without a name")
		}
	case *guestv1.DialResponse:
		if m.GetEof() && !s.halfClosed {
			s.halfClosed = true
			return nil
		}
	}
	// An empty message would pass for progress.
	if chunk, ok := m.(interface{ GetData() []byte }); ok && s.received && len(chunk.GetData()) == 0 {
		return violation("an empty message")
	}
	return checkReply(request, m)
}

func (s *stream) checkAttach(request *v1.AttachProcessRequest, m *v1.AttachProcessResponse) error {
	if s.exited || s.received == (m.GetProcess() != nil) {
		return violation("a process's events are out of order")
	}
	switch event := m.GetEvent().(type) {
	case *v1.AttachProcessResponse_Process:
		s.position = request.GetOffset()
		spec := request.GetSpec()
		if spec == nil {
			spec = event.Process.GetSpec()
		}
		if timeout := spec.GetTimeout().AsDuration(); timeout > 0 {
			s.timeLeft = min(timeout, math.MaxInt64/2) + s.client.timeouts.reply
		}
		return checkProcess(request.GetProcessId(), event.Process)
	case *v1.AttachProcessResponse_Output:
		out := event.Output
		if out.GetOffset() < s.position || out.GetOffset() > math.MaxInt64 {
			return violation("an output offset went backwards")
		}
		if len(out.GetData()) == 0 || (out.GetStream() != v1.OutputStream_OUTPUT_STREAM_STDOUT && out.GetStream() != v1.OutputStream_OUTPUT_STREAM_STDERR) {
			return violation("output without data or a stream")
		}
		s.position = out.GetOffset() + uint64(len(out.GetData()))
		return nil
	case *v1.AttachProcessResponse_Exit:
		s.exited = true
		return checkExit(event.Exit)
	}
	return violation("an empty message")
}
