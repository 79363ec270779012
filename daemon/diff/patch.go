package diff

import (
	"bytes"
	"crypto/sha1"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/klauspost/compress/zlib"
	textdiff "github.com/rogpeppe/go-internal/diff"

	"glovebox/internal/gitpath"
	v1 "glovebox/proto/glovebox/v1"
)

// A file past either limit goes in as binary data, which is not held in memory.
const (
	maxTextBytes = 16 << 20
	maxTextLines = 250_000
)

// patch writes git's format.
type patch struct {
	// w is nil when only the counts are wanted.
	w          io.Writer
	contents   *os.File
	lfsObjects map[string]bool
}

// A blob is one side's contents. Its mode is zero where there is no file.
type blob struct {
	*io.SectionReader
	mode uint32
}

func blobOf(text string, mode uint32) blob {
	return blob{io.NewSectionReader(strings.NewReader(text), 0, int64(len(text))), mode}
}

func (b blob) open() io.Reader { return io.NewSectionReader(b, 0, b.Size()) }

func (b blob) id() (string, error) {
	if b.mode == 0 {
		return strings.Repeat("0", 2*sha1.Size), nil
	}
	sum := sha1.New()
	fmt.Fprintf(sum, "blob %d\x00", b.Size())
	_, err := io.Copy(sum, b.open())
	return hex.EncodeToString(sum.Sum(nil)), err
}

func (b blob) text() (data []byte, isText bool, err error) {
	if b.Size() > maxTextBytes {
		return nil, false, nil
	}
	data = make([]byte, b.Size())
	_, err = io.ReadFull(b.open(), data)
	return data, bytes.IndexByte(data, 0) < 0 && bytes.Count(data, []byte("\n")) <= maxTextLines, err
}

func (p *patch) blob(f *file) blob {
	switch {
	case f == nil:
		return blobOf("", 0)
	case f.isLink():
		return blobOf(f.target, f.mode)
	}
	return blob{io.NewSectionReader(p.contents, f.offset, f.size), f.mode}
}

// add writes one path's change, and counts it in f.
func (p *patch) add(f *v1.FileDiff, name string, before, after *file) error {
	if before != nil && after != nil && before.isLink() != after.isLink() {
		if err := p.add(f, name, before, nil); err != nil {
			return err
		}
		before = nil
	}
	from, to := p.blob(before), p.blob(after)
	fromID, err := from.id()
	if err != nil {
		return err
	}
	toID, err := to.id()
	if err != nil {
		return err
	}
	quote := gitpath.Quote
	// `git apply` cannot find where the second of two such names starts.
	if strings.Contains(name, " /") {
		quote = gitpath.ForceQuote
	}
	a, b := quote("a/"+name), quote("b/"+name)
	head, mode := fmt.Sprintf("diff --git %s %s\n", a, b), ""
	switch {
	case before == nil:
		head, a = head+fmt.Sprintf("new file mode %o\n", to.mode), "/dev/null"
	case after == nil:
		head, b = head+fmt.Sprintf("deleted file mode %o\n", from.mode), "/dev/null"
	case from.mode != to.mode:
		head += fmt.Sprintf("old mode %o\nnew mode %o\n", from.mode, to.mode)
	case fromID == toID:
		return nil
	default:
		mode = fmt.Sprintf(" %o", to.mode)
	}
	if fromID == toID {
		return p.print("%s", head)
	}
	pointer, err := p.lfsPointer(from)
	if err != nil {
		return err
	}
	if pointer != "" {
		from = blobOf(pointer, from.mode)
		fromID, _ = from.id()
	}
	if err := p.print("%sindex %s..%s%s\n", head, fromID, toID, mode); err != nil {
		return err
	}
	return p.body(f, a, b, from, to)
}

// lfsPointer returns what `git apply` reads in place of a file that Git LFS holds.
func (p *patch) lfsPointer(b blob) (string, error) {
	if len(p.lfsObjects) == 0 || b.Size() == 0 {
		return "", nil
	}
	sum, err := sha256Of(b.open())
	if err != nil || !p.lfsObjects[sum] {
		return "", err
	}
	return fmt.Sprintf("version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize %d\n", sum, b.Size()), nil
}

func (p *patch) body(f *v1.FileDiff, a, b string, from, to blob) error {
	fromText, fromIsText, err := from.text()
	if err != nil {
		return err
	}
	toText, toIsText, err := to.text()
	if err != nil {
		return err
	}
	if !fromIsText || !toIsText {
		if f.Binary = true; p.w == nil {
			return nil
		}
		if err := p.print("GIT binary patch\n"); err != nil {
			return err
		}
		if err := p.literal(to); err != nil {
			return err
		}
		// The second is for `git apply --reverse`.
		return p.literal(from)
	}
	_, hunks, found := bytes.Cut(textdiff.Diff("", fromText, "", toText), []byte("\n@@"))
	if !found {
		return nil
	}
	f.AddedLines += uint32(bytes.Count(hunks, []byte("\n+")))
	f.DeletedLines += uint32(bytes.Count(hunks, []byte("\n-")))
	return p.print("--- %s\n+++ %s\n@@%s", ended(a), ended(b), hunks)
}

// ended adds the tab by which a name with a space is told from a date.
func ended(name string) string {
	if strings.Contains(name, " ") {
		return name + "\t"
	}
	return name
}

func (p *patch) print(format string, args ...any) (err error) {
	if p.w != nil {
		_, err = fmt.Fprintf(p.w, format, args...)
	}
	return err
}

func (p *patch) literal(b blob) error {
	if err := p.print("literal %d\n", b.Size()); err != nil {
		return err
	}
	lines := &base85Lines{w: p.w}
	deflate, _ := zlib.NewWriterLevel(lines, zlib.BestSpeed) // the level is valid
	if _, err := io.Copy(deflate, b.open()); err != nil {
		return err
	}
	if err := deflate.Close(); err != nil {
		return err
	}
	if err := lines.flush(); err != nil {
		return err
	}
	return p.print("\n")
}

// base85Lines is git's encoding, whose alphabet is not that of encoding/ascii85.
type base85Lines struct {
	w       io.Writer
	pending [52]byte
	n       int
}

func (l *base85Lines) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		copied := copy(l.pending[l.n:], rest)
		if l.n, rest = l.n+copied, rest[copied:]; l.n == len(l.pending) {
			if err := l.flush(); err != nil {
				return 0, err
			}
		}
	}
	return len(p), nil
}

func (l *base85Lines) flush() error {
	const letters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
	const alphabet = "0123456789" + letters + "!#$%&()*+-;<=>?@^_`{|}~"
	if l.n == 0 {
		return nil
	}
	clear(l.pending[l.n:])
	line := append(make([]byte, 0, 67), letters[l.n-1])
	for at := 0; at < l.n; at += 4 {
		word := binary.BigEndian.Uint32(l.pending[at:])
		for place := uint32(85 * 85 * 85 * 85); place > 0; place /= 85 {
			line = append(line, alphabet[word/place%85])
		}
	}
	l.n = 0
	_, err := l.w.Write(append(line, '\n'))
	return err
}
