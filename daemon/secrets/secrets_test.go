package secrets

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"glovebox/daemon/store"
	"glovebox/network/policy"
	v1 "glovebox/proto/glovebox/v1"
)

const token = "tok-5f1c9a7e3b"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T) (*Vault, string) {
	t.Helper()
	dir := t.TempDir()
	s, err := store.Open(t.Context(), dir)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.Close() })
	must(t, s.Write(t.Context(), func(tx *store.Tx) error { return tx.PutTenant(&v1.Tenant{Name: "other"}) }))
	v := New(s, dir)
	if _, err := v.Set(t.Context(), "default", "git", token); err != nil {
		t.Fatal(err)
	}
	return v, dir
}

func TestValuesAreSealedOnDisk(t *testing.T) {
	_, dir := open(t)
	files, _ := filepath.Glob(dir + "/*")
	var all []byte
	for _, name := range files {
		data, _ := os.ReadFile(name)
		all = append(all, data...)
		if info, _ := os.Stat(name); info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s has mode %v", name, info.Mode())
		}
	}
	if !bytes.Contains(all, []byte("defaultgit")) || bytes.Contains(all, []byte(token)) {
		t.Error("the files should hold the secret's row, and not its value")
	}
}

func TestSetReplacesForEveryProcess(t *testing.T) {
	v, dir := open(t)
	secret, err := New(v.store, dir).Set(t.Context(), "default", "git", " next\r\n")
	if err != nil || secret.Version != 2 {
		t.Fatalf("got %v, %v", secret, err)
	}
	if got, err := v.Value(t.Context(), "default", "git"); got != "next" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestTenantsAreApart(t *testing.T) {
	v, _ := open(t)
	ctx := t.Context()
	_, valueErr := v.Value(ctx, "other", "git")
	for _, err := range []error{valueErr, v.Delete(ctx, "other", "git")} {
		if status.Code(err) != codes.NotFound {
			t.Errorf("got %v", err)
		}
	}
	if list, err := v.store.Secrets(ctx, "other"); err != nil || len(list) != 0 {
		t.Errorf("got %v, %v", list, err)
	}
	sealed, err := v.store.SealedSecret(ctx, "default", "git")
	must(t, err)
	must(t, v.store.Write(ctx, func(tx *store.Tx) error { _, err := tx.PutSecret("other", "git", sealed); return err }))
	if got, err := v.Value(ctx, "other", "git"); status.Code(err) != codes.FailedPrecondition {
		t.Errorf("a moved row gave %q, %v", got, err)
	}
}

func TestLostKeyIsNotReplaced(t *testing.T) {
	old, dir := open(t)
	ctx, v := t.Context(), New(old.store, dir)
	backup, _ := os.ReadFile(v.keyPath)
	must(t, os.Remove(v.keyPath))
	_, readErr := v.Value(ctx, "default", "git")
	_, setErr := v.Set(ctx, "default", "new", "value")
	for _, err := range []error{readErr, setErr} {
		if err == nil || !strings.Contains(err.Error(), "restore secrets.key") {
			t.Errorf("got %v", err)
		}
	}
	must(t, os.WriteFile(v.keyPath, bytes.ReplaceAll(backup, []byte("\n"), []byte("\r\n")), 0o600))
	if got, err := v.Value(ctx, "default", "git"); got != token {
		t.Errorf("after the restore: %q, %v", got, err)
	}
}

func TestBadInputKeepsTheOldValueAndIsNotEchoed(t *testing.T) {
	v, _ := open(t)
	for _, c := range [][2]string{
		{"git", ""}, {"git", " \n"}, {"git", token + "\r\nX-Other: 1"}, {"git", token + "\xff"},
		{"git", token + strings.Repeat("x", MaxValue)}, {"", "x"}, {"../git", "x"}, {"git=" + token, "x"},
	} {
		_, err := v.Set(t.Context(), "default", c[0], c[1])
		if status.Code(err) != codes.InvalidArgument || strings.Contains(err.Error(), token) {
			t.Errorf("%.30q: got %v", c, err)
		}
	}
	if got, _ := v.Value(t.Context(), "default", "git"); got != token {
		t.Errorf("got %q", got)
	}
	_, err := v.Set(t.Context(), "default", "saved", "\ufeff"+token+"\r\n")
	if got, _ := v.Value(t.Context(), "default", "saved"); got != token {
		t.Errorf("a file's text gave %q: %v", got, err)
	}
}

func TestResolve(t *testing.T) {
	v, dir := open(t)
	t.Setenv("GLOVEBOX_TEST_TOKEN", token)
	must(t, os.WriteFile(dir+"/token", []byte("\ufeff"+token+"\r\n"), 0o600))
	must(t, syscall.Mkfifo(dir+"/pipe", 0o600))
	for _, c := range []policy.Credential{{Secret: "git"}, {Env: "GLOVEBOX_TEST_TOKEN"}, {File: dir + "/token"}} {
		if got, err := v.Resolve(t.Context(), "default", c); got != token {
			t.Errorf("%+v: got %q, %v", c, got, err)
		}
	}
	for _, c := range []policy.Credential{{}, {Secret: "none"}, {Env: "GLOVEBOX_TEST_UNSET"}, {File: dir + "/none"}, {File: dir + "/pipe"}, {File: dir}} {
		if got, err := v.Resolve(t.Context(), "default", c); err == nil || !strings.Contains(err.Error(), c.Secret+c.Env+c.File) {
			t.Errorf("%+v: got %q, %v", c, got, err)
		}
	}
}
