package oci

import (
	"context"
	"errors"
	"io"
	"os"
	"time"
)

// SaveInput copies a Job's input to a file, and parses none of it.
func SaveInput(ctx context.Context, to *os.File, input io.Reader, o Options) error {
	step := "reading the archive"
	if o.WholeRoot {
		step = "reading the session's root"
	}
	_, err := io.Copy(to, o.bounded(o.meter(ctx, input, step, 0)))
	return err
}

func (o Options) bounded(r io.Reader) io.Reader {
	return &capped{r, o.Limits.UnpackedBytes, o.Limits.unpackedError()}
}

// openFiles keeps files open for as long as an import reads them.
type openFiles []*os.File

func (o *openFiles) close() {
	for _, f := range *o {
		f.Close()
	}
}

// spool saves a stream as it is, in a file without a name.
func (o *openFiles) spool(work string, r io.Reader) (*io.SectionReader, error) {
	f, err := os.CreateTemp(work, "spool")
	if err != nil {
		return nil, err
	}
	*o = append(*o, f)
	if err := os.Remove(f.Name()); err != nil {
		return nil, err
	}
	size, err := io.Copy(f, r)
	return io.NewSectionReader(f, 0, size), err
}

// capped fails with err once r has given more than left bytes.
type capped struct {
	r    io.Reader
	left int64
	err  error
}

func (c *capped) Read(p []byte) (int, error) {
	if c.left < 0 {
		return 0, c.err
	}
	n, err := c.r.Read(p)
	if c.left -= int64(n); c.left < 0 {
		return 0, c.err
	}
	return n, err
}

// meter reports a reader's progress, and stops it when ctx ends.
func (o Options) meter(ctx context.Context, r io.Reader, step string, total int64) io.Reader {
	return &meter{ctx: ctx, r: r, report: o.Progress, at: Progress{Step: step, Total: total}}
}

type meter struct {
	ctx    context.Context
	r      io.Reader
	report func(Progress)
	at     Progress
	last   time.Time
}

func (m *meter) Read(p []byte) (int, error) {
	if err := m.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := m.r.Read(p)
	m.at.Done += int64(n)
	if m.report != nil && (errors.Is(err, io.EOF) || time.Since(m.last) > 250*time.Millisecond) {
		m.last = time.Now()
		m.report(m.at)
	}
	return n, err
}
