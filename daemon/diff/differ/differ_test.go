package differ

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/proto"

	"glovebox/daemon/diff"
	it "glovebox/internal/imagetest"
	"glovebox/internal/must"
	"glovebox/jailer/worker"
	differv1 "glovebox/proto/glovebox/differ/v1"
	guestv1 "glovebox/proto/glovebox/guest/v1"
	v1 "glovebox/proto/glovebox/v1"
)

// streamed is a source that gives archive, and then err.
func streamed(archive []byte, err error) *diff.Source {
	return &diff.Source{Dir: "/workspace", Open: func(context.Context, guestv1.ScanDetail, [][]byte) (io.ReadCloser, error) {
		return io.NopCloser(io.MultiReader(bytes.NewReader(archive), iotest.ErrReader(err))), nil
	}}
}

func request(t *testing.T, current *diff.Source, baseline ...*diff.Source) diff.Request {
	must.BeRoot(t)
	return diff.Request{Baseline: baseline, Current: current, Scratch: must.TempFile(t, nil), CheckSpace: func(int64) error { return nil }}
}

func TestTheDifferGivesWhatDiffGives(t *testing.T) {
	noise := make([]byte, 3*chunkBytes)
	must.Get(rand.NewChaCha8([32]byte{}).Read(noise))(t)
	image := streamed(it.Tar(t, it.File("gone", "a\n"), it.File("edited", "hidden\n")), io.EOF)
	imported := &diff.Source{
		Dir: "/workspace", File: must.TempFile(t, append([]byte("head"), it.Tar(t, it.File("edited", "old\n"), it.File("same", "x"))...)), Offset: 4,
		Options: &v1.DiffOptions{RepositoryPrefix: []byte("app/"), Exclude: []string{"*.log"}},
	}
	current := streamed(it.Tar(t, it.File("edited", "new\n"), it.File("same", "x"), it.File("\xff", string(noise)), it.File("a.log", "x")), errors.New("past the end"))
	for detail := range v1.DiffDetail_name {
		var replies [2]*v1.DiffSessionResponse
		for i, write := range []func(context.Context, io.Writer, diff.Request) (*diff.Result, error){diff.Write, Write} {
			var patch bytes.Buffer
			req := request(t, current, image, imported)
			req.Detail = v1.DiffDetail(detail)
			result := must.Get(write(t.Context(), &patch, req))(t)
			replies[i] = &v1.DiffSessionResponse{Patch: patch.Bytes(), Files: result.Files, Summary: result.Summary}
		}
		if got := replies[1]; len(got.Files) != 3 || !proto.Equal(got, replies[0]) {
			t.Errorf("detail %d gave %v, %v and %d bytes of patch", detail, got.Files, got.Summary, len(got.Patch))
		}
	}
}

func TestErrorsKeepTheirKinds(t *testing.T) {
	archive, ours := it.Tar(t, it.File("a", strings.Repeat("x", 2000))), errors.New("ours")
	write := func(w io.Writer, current *diff.Source, edit func(*diff.Request)) error {
		req := request(t, current)
		edit(&req)
		_, err := Write(t.Context(), w, req)
		return err
	}
	whole, plain := streamed(archive, io.EOF), func(*diff.Request) {}
	reader, refusing := io.Pipe()
	reader.CloseWithError(ours)
	for name, err := range map[string]error{
		"a source":   write(io.Discard, streamed(archive[:1000], ours), plain),
		"the writer": write(refusing, whole, plain),
		"the space":  write(io.Discard, whole, func(r *diff.Request) { r.CheckSpace = func(int64) error { return ours } }),
	} {
		if !errors.Is(err, ours) {
			t.Errorf("the error of %s became %v", name, err)
		}
	}
	err := write(io.Discard, streamed(archive[:1000], io.EOF), plain)
	if said := status.Convert(err); said.Code() != codes.DataLoss || said.Message() != "an archive of /workspace is damaged: unexpected EOF" {
		t.Errorf("a tar that is cut short gave %v", err)
	}
	full := must.Get(os.OpenFile("/dev/full", os.O_RDWR, 0))(t)
	defer full.Close()
	if err := write(io.Discard, whole, func(r *diff.Request) { r.Scratch = full }); !errors.Is(err, syscall.ENOSPC) {
		t.Errorf("a full disk gave %v", err)
	}
}

func TestTheDifferIsConfinedAndItsDeathFailsOneCall(t *testing.T) {
	current := streamed(nil, io.EOF)
	open := current.Open
	// The differ waits for its first source, so it is there to be looked at.
	current.Open = func(ctx context.Context, detail guestv1.ScanDetail, names [][]byte) (io.ReadCloser, error) {
		proc := must.ConfinedChild(t)
		if entries := must.Get(os.ReadDir(proc + "/root"))(t); len(entries) > 0 {
			t.Errorf("its root holds %v", entries)
		}
		if limits := must.Get(os.ReadFile(proc + "/limits"))(t); bytes.Count(limits, fmt.Append(nil, diff.MaxContents)) != 2 {
			t.Errorf("its scratch file has no bound:\n%s", limits)
		}
		must.Do(t, syscall.Kill(must.Get(strconv.Atoi(filepath.Base(proc)))(t), syscall.SIGKILL))
		return open(ctx, detail, names)
	}
	if _, err := Write(t.Context(), io.Discard, request(t, current)); !errors.Is(err, worker.ErrCutShort) {
		t.Errorf("got %v", err)
	}
}

// countedSource counts how often it is open.
type countedSource struct {
	io.Reader
	open *int
}

func (s countedSource) Close() error {
	*s.open--
	return nil
}

func FuzzCalls(f *testing.F) {
	open := func(source uint32) *differv1.Call {
		return &differv1.Call{Kind: &differv1.Call_Open{Open: &differv1.Open{Source: source}}}
	}
	read := &differv1.Call{Kind: &differv1.Call_Read{}}
	for _, calls := range [][]*differv1.Call{
		{read}, {{}}, {open(0)}, {open(2)}, {open(1), open(1)}, {open(1), read, {Kind: &differv1.Call_Summary{Summary: &v1.DiffSummary{}}}},
		{{Kind: &differv1.Call_Failure{Failure: &differv1.Failure{Code: uint32(codes.Unauthenticated)}}}},
	} {
		var encoded bytes.Buffer
		for _, call := range calls {
			must.Get(protodelim.MarshalTo(&encoded, call))(f)
		}
		f.Add(encoded.Bytes())
	}
	f.Fuzz(func(t *testing.T, calls []byte) {
		open := 0
		guest := &diff.Source{Open: func(context.Context, guestv1.ScanDetail, [][]byte) (io.ReadCloser, error) {
			open++
			return countedSource{strings.NewReader("tar"), &open}, nil
		}}
		s := &server{patch: io.Discard, sources: []*diff.Source{{File: os.Stdin}, guest}, checkSpace: func(int64) error { return nil }}
		err := s.serve(t.Context(), io.Discard, bufio.NewReader(bytes.NewReader(calls)))
		code := status.Code(err)
		if open != 0 || (err == nil) != (s.result.Summary != nil) || err != nil && code != codes.Unknown && code != codes.DataLoss && code != codes.ResourceExhausted {
			t.Errorf("got %v and %v, with %d sources open", s.result.Summary, err, open)
		}
	})
}
