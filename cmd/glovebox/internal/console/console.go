// Package console shares the person's terminal between output and questions.
package console

import (
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"

	"glovebox/cmd/glovebox/internal/output"
	"glovebox/internal/terminal"
	"glovebox/internal/termsafe"
	v1 "glovebox/proto/glovebox/v1"
)

// A Console is the person's terminal, if there is one.
type Console struct {
	// Keyboard is nil when no one can be asked.
	Keyboard *terminal.Terminal
	// asking is held while a question is on the screen, so that no output can cover it.
	asking sync.RWMutex
	// passing says that the last line on the screen is one from Passing.
	passing atomic.Bool
}

// Open finds the terminal.
func Open() *Console {
	if terminal.Is(os.Stdin) || terminal.Is(os.Stderr) {
		return &Console{Keyboard: terminal.Open()}
	}
	return &Console{}
}

// Size is the size for a guest's terminal.
func (c *Console) Size() *v1.TerminalSize {
	rows, columns := 24, 80
	if c.Keyboard != nil {
		rows, columns = c.Keyboard.Size()
	}
	return &v1.TerminalSize{Rows: uint32(rows), Columns: uint32(columns)}
}

// Writer waits, if f is a terminal, until no question is on the screen.
func (c *Console) Writer(f *os.File) io.Writer {
	if !terminal.Is(f) {
		return f
	}
	return output.WriterFunc(func(p []byte) (int, error) {
		c.asking.RLock()
		defer c.asking.RUnlock()
		c.Erase()
		return f.Write(p)
	})
}

// Passing shows the end of a line on a terminal, until the next output takes its place.
func (c *Console) Passing(mark, line string) {
	c.asking.RLock()
	defer c.asking.RUnlock()
	shown := []rune(termsafe.Line(line))
	shown = shown[min(max(len(shown)+len(mark)+1-int(c.Size().Columns), 0), len(shown)):]
	c.passing.Store(true)
	// Wrapping is off meanwhile, since a character may take two columns.
	fmt.Fprint(os.Stderr, "\r\x1b[K\x1b[?7l", mark, string(shown), "\x1b[?7h")
}

// Erase removes what Passing showed.
func (c *Console) Erase() {
	if c.passing.Swap(false) {
		fmt.Fprint(os.Stderr, "\r\x1b[K")
	}
}

// Linef writes one line of text, which starts at the margin of a raw terminal too.
func (c *Console) Linef(w io.Writer, format string, args ...any) {
	end := "\n"
	if c.Keyboard != nil && terminal.Is(os.Stderr) {
		end = "\r\n"
	}
	fmt.Fprint(w, termsafe.Line(fmt.Sprintf(format, args...)), end)
}

// Hold keeps output off the screen until release, while a question is on it.
func (c *Console) Hold() (release func()) {
	c.asking.Lock()
	c.Erase()
	return c.asking.Unlock
}
