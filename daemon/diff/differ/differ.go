// Package differ runs package diff in a worker with an empty root, so that the
// engine passes tar on as bytes and parses none.
package differ

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"syscall"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/proto"

	"glovebox/daemon/diff"
	"glovebox/internal/text"
	"glovebox/jailer"
	"glovebox/jailer/worker"
	differv1 "glovebox/proto/glovebox/differ/v1"
)

const (
	processName = "glovebox-differ"
	// chunkBytes is the most of a tar or a patch in one message.
	chunkBytes = 256 << 10
	// maxCallBytes has room for the longest names of one scan.
	maxCallBytes = 16 << 20
	// maxResultBytes has room for every file that package diff admits, at fileOverhead beside its text.
	maxResultBytes, fileOverhead = 512 << 20, 128
	maxFailureBytes              = 8 << 10
)

// Write is diff.Write. The request's functions and w are called in this
// process, and their errors are returned as they are.
func Write(ctx context.Context, w io.Writer, req diff.Request) (*diff.Result, error) {
	uid, release, err := jailer.AllocateUID()
	if err != nil {
		return nil, err
	}
	defer release()
	s := &server{patch: w, sources: slices.Concat(req.Baseline, []*diff.Source{req.Current}), checkSpace: req.CheckSpace}
	command := worker.Command{Name: processName, UID: uid, Files: []*os.File{req.Scratch}}
	job := &differv1.Comparison{CurrentRules: req.CurrentRules, Detail: req.Detail}
	for _, source := range s.sources {
		described := &differv1.Source{Dir: source.Dir, Options: source.Options, UnpackedAt: source.UnpackedAt}
		if job.Sources = append(job.Sources, described); source.File != nil {
			described.Offset, command.Files = &source.Offset, append(command.Files, source.File)
		}
	}
	err = worker.Run(ctx, command, func(in io.Writer, out *bufio.Reader) error {
		_, _ = protodelim.MarshalTo(in, job) // a differ that is gone makes no call
		return s.serve(ctx, in, out)
	})
	if err != nil {
		return nil, err
	}
	return &s.result, nil
}

// server answers one differ's calls.
type server struct {
	patch      io.Writer
	sources    []*diff.Source
	checkSpace func(bytes int64) error

	// open is the source that is being read.
	open        io.ReadCloser
	buffer      [chunkBytes]byte
	result      diff.Result
	resultBytes int
}

func (s *server) serve(ctx context.Context, replies io.Writer, calls *bufio.Reader) error {
	defer s.closeSource()
	options := protodelim.UnmarshalOptions{MaxSize: maxCallBytes, UnmarshalOptions: proto.UnmarshalOptions{DiscardUnknown: true}}
	for s.result.Summary == nil {
		call := &differv1.Call{}
		if options.UnmarshalFrom(calls, call) != nil {
			return worker.ErrCutShort
		}
		if reply, err := s.answer(ctx, call); err != nil {
			return err
		} else if reply != nil {
			_, _ = protodelim.MarshalTo(replies, reply) // a differ that is gone makes no more calls
		}
	}
	return nil
}

func (s *server) answer(ctx context.Context, call *differv1.Call) (reply *differv1.Reply, err error) {
	switch call := call.Kind.(type) {
	case *differv1.Call_Open:
		i := int(call.Open.Source)
		if s.open != nil || i >= len(s.sources) || s.sources[i].File != nil {
			return nil, worker.ErrCutShort
		}
		s.open, err = s.sources[i].Open(ctx, call.Open.Detail, call.Open.Names)
	case *differv1.Call_Read:
		if s.open == nil {
			return nil, worker.ErrCutShort
		}
		// Nothing is read ahead: an error past the end of a tar does not concern the patch.
		n, err := io.ReadAtLeast(s.open, s.buffer[:], 1)
		if errors.Is(err, io.EOF) {
			err = nil
		}
		return &differv1.Reply{Data: s.buffer[:n]}, err
	case *differv1.Call_Close:
		s.closeSource()
	case *differv1.Call_CheckSpace:
		return &differv1.Reply{}, s.checkSpace(int64(call.CheckSpace))
	case *differv1.Call_Patch:
		_, err = s.patch.Write(call.Patch)
	case *differv1.Call_File:
		if s.resultBytes += proto.Size(call.File) + fileOverhead; s.resultBytes > maxResultBytes {
			return nil, worker.ErrCutShort
		}
		s.result.Files = append(s.result.Files, call.File)
	case *differv1.Call_Summary:
		s.result.Summary = call.Summary
	case *differv1.Call_Failure:
		err = errorOf(call.Failure)
	default:
		err = worker.ErrCutShort
	}
	return nil, err
}

func (s *server) closeSource() {
	if s.open != nil {
		s.open.Close()
		s.open = nil
	}
}

// errorOf lets the differ give a tenant only the statuses that package diff has.
func errorOf(f *differv1.Failure) error {
	message := text.Clip(f.Message, maxFailureBytes)
	if code := codes.Code(f.Code); code == codes.DataLoss || code == codes.ResourceExhausted {
		return status.Error(code, message)
	} else if f.Errno != 0 {
		return fmt.Errorf("%s: %w", processName, syscall.Errno(f.Errno))
	}
	return fmt.Errorf("%s: %s", processName, message)
}
