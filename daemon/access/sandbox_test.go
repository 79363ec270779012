package access

import (
	"os"
	"path/filepath"
	"testing"
)

func TestTokensSurviveAReopeningAndNameOneKeyAndSession(t *testing.T) {
	dir := t.TempDir()
	open := func(dir string) *SandboxTokens {
		opened, err := OpenSandboxTokens(nil, dir)
		if err != nil {
			t.Fatal(err)
		}
		return opened
	}
	admits := func(by *SandboxTokens, session, token string) bool {
		_, err := by.KeyID(session, token)
		return err == nil
	}
	token, again := open(dir).token("one", "a"), open(dir)
	if !admits(again, "one", token) {
		t.Error("the token did not survive")
	}
	if admits(again, "two", token) || admits(again, "one", sandboxTokenPrefix+"b"+token[len(sandboxTokenPrefix)+1:]) || admits(open(t.TempDir()), "one", token) {
		t.Error("the token served for another sandbox, key or daemon")
	}
	path := filepath.Join(dir, SandboxKeyFile)
	if info, err := os.Stat(path); err != nil || info.Mode() != 0o600 {
		t.Errorf("the secret's file: %v, %v", info, err)
	}
	if err := os.WriteFile(path, []byte(secretPrefix), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := OpenSandboxTokens(nil, dir); err == nil {
		t.Error("an empty secret was accepted")
	}
}
