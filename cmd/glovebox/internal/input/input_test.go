package input

import (
	"strings"
	"testing"

	"glovebox/internal/must"
)

func TestAPolicyFlagTakesWhatPolicyCheckDoes(t *testing.T) {
	file := must.TempFile(t, []byte("version: 1 # caf\xe9\n")).Name()
	if got, err := Policy("--policy", file); got != "version: 1 # caf\uFFFD\n" || err != nil {
		t.Errorf("a Latin-1 comment gave %q, %v", got, err)
	}
	file = must.TempFile(t, []byte("version: 1\ntools: {deny: [{tool: bash, match: caf\xe9}]}\n")).Name()
	if _, err := Policy("--policy", file); err == nil || !strings.HasPrefix(err.Error(), file+":2:") {
		t.Errorf("a Latin-1 value gave %v", err)
	}
}
