// Package exit turns a command's error into its last message and its exit status.
package exit

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"glovebox/internal/client"
	"glovebox/internal/termsafe"
)

// Code is an error that ends the program with a status and no message.
type Code int

// These follow timeout(1) and the shell.
const (
	Timeout   Code = 124
	Failure   Code = 125
	CannotRun Code = 126
	NotFound  Code = 127
)

func (c Code) Error() string { return fmt.Sprintf("exit status %d", int(c)) }

// HasMessage reports whether Report would print err.
func HasMessage(err error) bool { return err != nil && !errors.As(err, new(Code)) }

// Report prints err, and returns the program's status.
func Report(err error) Code {
	if code, ok := errors.AsType[Code](err); ok || err == nil {
		return code
	}
	fmt.Fprintln(os.Stderr, "glovebox:", termsafe.Text(withFix(client.Message(err))))
	return Failure
}

// withFix adds the remedy for a full store, which any command can meet. The
// error may have crossed gRPC, so only SQLite's text is left to know it by.
func withFix(text string) string {
	if strings.Contains(text, "database or disk is full") && !strings.Contains(text, "--state-dir") {
		return text + ": free some space, or move --state-dir"
	}
	return text
}
