// Package must ends a test at an error that it does not expect.
package must

import (
	"os"
	"testing"
)

// Do fails the test unless err is nil.
func Do(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Get is Do for a call that also returns a value: must.Get(os.Open(path))(t).
func Get[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		Do(t, err)
		return value
	}
}

// BeRoot skips the test for any other user.
func BeRoot(t testing.TB) {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Skip("needs root")
	}
}

// TempFile returns an open file that holds data.
func TempFile(t testing.TB, data []byte) *os.File {
	t.Helper()
	f := Get(os.CreateTemp(t.TempDir(), ""))(t)
	t.Cleanup(func() { f.Close() })
	Get(f.Write(data))(t)
	return f
}
