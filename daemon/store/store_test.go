package store

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/fstest"

	"glovebox/internal/must"
)

// withStep is today's schema and the step to a later format.
func withStep(t *testing.T, format int, statements string) fs.FS {
	files := fstest.MapFS{}
	for _, name := range must.Get(fs.Glob(schema, "schema/*"))(t) {
		files[name] = &fstest.MapFile{Data: must.Get(fs.ReadFile(schema, name))(t)}
	}
	files[fmt.Sprintf("schema/%d_later.sql", format)] = &fstest.MapFile{Data: []byte(statements)}
	return files
}

func TestMigrationKeepsRowsAndNewerFormatIsRefusedUntouched(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "odd ?#% name")
	s := must.Get(Open(t.Context(), dir))(t)
	must.Do(t, s.exec(t.Context(), "", "INSERT INTO events (session, position, kind, body) VALUES ('s', 0, 4, x'00')"))
	next := must.Get(queryValue[int](t.Context(), s.read, "PRAGMA user_version"))(t) + 1
	if err := s.migrate(t.Context(), withStep(t, next, "DELETE FROM events; not SQL")); err == nil {
		t.Fatal("a broken migration succeeded")
	}
	if err := s.migrate(t.Context(), withStep(t, next, "ALTER TABLE events ADD COLUMN later TEXT DEFAULT 'new'")); err != nil {
		t.Fatal(err)
	}
	var later string
	if err := s.readers.QueryRow("SELECT later FROM events").Scan(&later); err != nil || later != "new" {
		t.Fatalf("after the migration: %q, %v", later, err)
	}
	s.Close()

	before := must.Get(os.ReadFile(filepath.Join(dir, FileName)))(t)
	if _, err := Open(t.Context(), dir); err == nil || !strings.Contains(err.Error(), fmt.Sprintf("format %d", next)) {
		t.Errorf("Open of a newer format = %v", err)
	}
	if !bytes.Equal(before, must.Get(os.ReadFile(filepath.Join(dir, FileName)))(t)) {
		t.Error("the refused store was changed")
	}
}

func TestFirstOpensAtOnceMakeOnePrivateStore(t *testing.T) {
	dir := t.TempDir()
	var group sync.WaitGroup
	for range 8 {
		group.Go(func() {
			s, err := Open(t.Context(), dir)
			if err != nil {
				t.Error(err)
				return
			}
			t.Cleanup(func() { s.Close() })
		})
	}
	group.Wait()
	for _, name := range must.Get(filepath.Glob(filepath.Join(dir, FileName+"*")))(t) {
		if mode := must.Get(os.Stat(name))(t).Mode(); mode != 0o600 {
			t.Errorf("%s has mode %v", name, mode)
		}
	}
}
