package diff

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"slices"

	"glovebox/proto/filetar"
	guestv1 "glovebox/proto/glovebox/guest/v1"
)

// MaxContents bounds the changed files of one patch, before and after together. In
// base 85 that stays under 1 GiB, from which size `git apply` refuses a patch.
const MaxContents = 768 << 20

var reasonTooLarge = fmt.Sprintf("a patch holds at most %d MiB of files", MaxContents>>20)

// digest learns the files' SHA-256. One that stays unknown counts as changed.
func digest(ctx context.Context, files []*file) error {
	return read(ctx, guestv1.ScanDetail_SCAN_DETAIL_DIGESTS, files, func(e entry, files []*file) error {
		var sum string
		if e.file.isRegular() && e.file.size == files[0].size {
			if sum = clip(e.header.PAXRecords[filetar.RecordSHA256], 2*sha256.Size); sum == "" {
				var err error
				if sum, err = sha256Of(e.contents); err != nil {
					return err
				}
			}
		}
		for _, f := range files {
			f.sha256 = sum
		}
		return nil
	})
}

func sha256Of(r io.Reader) (string, error) {
	sum := sha256.New()
	_, err := io.Copy(sum, r)
	return hex.EncodeToString(sum.Sum(nil)), err
}

func (c *change) size() (n int64) {
	for _, f := range c.regularFiles() {
		n += min(f.size, MaxContents+1)
	}
	return n
}

func (c *change) regularFiles() []*file {
	return slices.DeleteFunc([]*file{c.before, c.after}, func(f *file) bool { return !f.isRegular() })
}

// fetch copies the changes' contents to req.Scratch. It takes the
// smallest first, so that a large file costs no other its place.
func fetch(ctx context.Context, req Request, changes []*change) error {
	var wanted []*file
	var planned int64
	for _, ch := range slices.SortedStableFunc(slices.Values(changes), func(a, b *change) int { return cmp.Compare(a.size(), b.size()) }) {
		if ch.omitted != "" {
			continue
		}
		if planned+ch.size() > MaxContents {
			ch.lose(reasonTooLarge)
			continue
		}
		planned += ch.size()
		wanted = append(wanted, ch.regularFiles()...)
	}
	if err := req.CheckSpace(planned); err != nil {
		return err
	}
	// A file may have changed since it was listed, and may grow into the spare room.
	reasons, spare, end := map[*file]string{}, MaxContents-planned, int64(0)
	err := read(ctx, guestv1.ScanDetail_SCAN_DETAIL_UNSPECIFIED, wanted, func(e entry, files []*file) error {
		reason, size := e.unread, e.header.Size
		growth := size
		if _, again := reasons[files[0]]; !again {
			growth = max(0, size-files[0].size)
		}
		if reason == "" && !e.file.isRegular() {
			reason = "it changed its type while it was read"
		} else if reason == "" && growth > spare {
			reason = reasonTooLarge
		}
		for _, f := range files {
			if reasons[f], f.stored = reason, reason == ""; f.stored {
				f.size, f.offset = size, end
			}
		}
		if reason != "" {
			return nil
		}
		to := filetar.WithoutZeros{WriterAt: io.NewOffsetWriter(req.Scratch, end)}
		spare, end = spare-growth, end+size
		return e.contents.CopyTo(to)
	})
	if err = cmp.Or(err, req.Scratch.Truncate(end)); err != nil {
		return err
	}
	for _, ch := range changes {
		switch {
		case ch.omitted != "":
		case ch.before.isRegular() && !ch.before.stored:
			ch.lose("its baseline could not be read")
		case reasons[ch.after] != "":
			ch.lose(reasons[ch.after])
		case ch.after.isRegular() && !ch.after.stored:
			ch.after = nil
		}
	}
	return nil
}
