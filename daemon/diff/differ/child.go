package differ

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"syscall"

	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protodelim"

	"glovebox/daemon/diff"
	"glovebox/internal/text"
	"glovebox/jailer/worker"
	"glovebox/proto/filetar"
	differv1 "glovebox/proto/glovebox/differ/v1"
	guestv1 "glovebox/proto/glovebox/guest/v1"
)

func init() {
	if !worker.Is(processName) {
		return
	}
	c := client{bufio.NewWriter(os.Stdout), bufio.NewReader(os.Stdin)}
	if err := c.compare(worker.Enter()); err != nil {
		said := status.Convert(err)
		errno, _ := errors.AsType[syscall.Errno](err)
		failure := &differv1.Failure{Code: uint32(said.Code()), Message: text.Clip(said.Message(), maxFailureBytes), Errno: uint32(errno)}
		c.send(&differv1.Call{Kind: &differv1.Call_Failure{Failure: failure}})
	}
	c.calls.Flush()
	os.Exit(0)
}

// client is the differ's end of the pipes.
type client struct {
	calls   *bufio.Writer
	replies *bufio.Reader
}

// compare takes the scratch file, and then those of the sources.
func (c client) compare(files []*os.File) error {
	job := &differv1.Comparison{}
	err := errors.Join(
		syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: diff.MaxContents, Max: diff.MaxContents}),
		protodelim.UnmarshalOptions{MaxSize: -1}.UnmarshalFrom(c.replies, job))
	if err != nil {
		return err
	}
	req := diff.Request{CurrentRules: job.CurrentRules, Detail: job.Detail, Scratch: files[0], CheckSpace: c.checkSpace}
	var sources []*diff.Source
	for i, s := range job.Sources {
		source := &diff.Source{Dir: s.Dir, Options: s.Options, UnpackedAt: s.UnpackedAt, Open: c.opener(i)}
		if sources = append(sources, source); s.Offset != nil {
			source.File, source.Offset, files = files[1], *s.Offset, files[1:]
		}
	}
	req.Baseline, req.Current = sources[:len(sources)-1], sources[len(sources)-1]
	patch := bufio.NewWriterSize(patchWriter{c}, chunkBytes)
	result, err := diff.Write(context.Background(), patch, req)
	if err = cmp.Or(err, patch.Flush()); err != nil {
		return err
	}
	for _, file := range result.Files {
		c.send(&differv1.Call{Kind: &differv1.Call_File{File: file}})
	}
	c.send(&differv1.Call{Kind: &differv1.Call_Summary{Summary: result.Summary}})
	return nil
}

// send ends the process if the engine no longer listens.
func (c client) send(call *differv1.Call) {
	if _, err := protodelim.MarshalTo(c.calls, call); err != nil {
		panic(err)
	}
}

func (c client) ask(call *differv1.Call) ([]byte, error) {
	c.send(call)
	if err := c.calls.Flush(); err != nil {
		return nil, err
	}
	reply := &differv1.Reply{}
	err := protodelim.UnmarshalFrom(c.replies, reply)
	return reply.Data, err
}

func (c client) checkSpace(bytes int64) error {
	_, err := c.ask(&differv1.Call{Kind: &differv1.Call_CheckSpace{CheckSpace: uint32(bytes)}})
	return err
}

func (c client) opener(source int) diff.Opener {
	return func(_ context.Context, detail guestv1.ScanDetail, names [][]byte) (io.ReadCloser, error) {
		c.send(&differv1.Call{Kind: &differv1.Call_Open{Open: &differv1.Open{Source: uint32(source), Detail: detail, Names: names}}})
		return openSource{&filetar.Receiver{Next: c.read}, c}, nil
	}
}

func (c client) read() ([]byte, error) {
	data, err := c.ask(&differv1.Call{Kind: &differv1.Call_Read{}})
	if len(data) == 0 {
		return nil, cmp.Or(err, io.EOF)
	}
	return data, nil
}

type openSource struct {
	io.Reader
	client
}

// Close reaches the engine at once, since an open source holds up a pause.
func (s openSource) Close() error {
	s.send(&differv1.Call{Kind: &differv1.Call_Close{}})
	return s.calls.Flush()
}

type patchWriter struct{ client }

func (w patchWriter) Write(p []byte) (int, error) {
	for chunk := range slices.Chunk(p, chunkBytes) {
		w.send(&differv1.Call{Kind: &differv1.Call_Patch{Patch: chunk}})
	}
	return len(p), nil
}
