// Package failure has the kinds of error that the packages of images share.
package failure

import (
	"errors"
	"fmt"
)

var (
	// ErrNotFound means that an image, the kernel or Firecracker is not there.
	ErrNotFound = errors.New("not found")
	// ErrInUse means that a session holds the image.
	ErrInUse = errors.New("in use")
	// ErrInvalid means that a name, an archive or a layer is malformed.
	ErrInvalid = errors.New("invalid")
	// ErrTooLarge means that an image is past one of its Limits.
	ErrTooLarge = errors.New("too large")
	// ErrRegistry means that a registry could not be reached, or failed.
	ErrRegistry = errors.New("registry failed")
)

// kindError matches a sentinel without repeating its text.
type kindError struct{ kind, error error }

func (e kindError) Error() string   { return e.error.Error() }
func (e kindError) Unwrap() []error { return []error{e.kind, e.error} }

// New returns an error that matches kind.
func New(kind error, format string, args ...any) error {
	return kindError{kind, fmt.Errorf(format, args...)}
}
