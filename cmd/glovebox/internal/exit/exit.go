// Package exit turns a command's error into its last message and its exit status.
package exit

import (
	"errors"
	"fmt"
	"os"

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
	fmt.Fprintln(os.Stderr, "glovebox:", termsafe.Text(client.Message(err)))
	return Failure
}
