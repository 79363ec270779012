package imagecmd

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"glovebox/internal/must"
)

func TestSecretsAndArguments(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv("SUDO_UID", "")
	t.Setenv("TOKEN", "from a variable")
	must.Do(t, os.WriteFile("file", []byte("\xef\xbb\xbfas it is\r\n"), 0o600))
	for flag, want := range map[string]string{
		"id=a,src=file":           "\xef\xbb\xbfas it is\r\n",
		"id=file":                 "\xef\xbb\xbfas it is\r\n",
		"id=TOKEN,source=file":    "\xef\xbb\xbfas it is\r\n",
		"id=a,env=TOKEN":          "from a variable",
		"id=TOKEN":                "from a variable",
		"type=env,id=a,src=TOKEN": "from a variable",
		"id=a,env=UNSET":          "--preserve-env=UNSET",
		"id=a,src=missing":        "no such file",
		"hunter2":                 "takes id=ID",
	} {
		_, value, err := readSecret(flag)
		if err == nil && string(value) != want || err != nil && !strings.Contains(err.Error(), want) || strings.Contains(fmt.Sprint(err), "hunter2") {
			t.Errorf("%s gave %q and %v, want %q", flag, value, err, want)
		}
	}
	if got := withOwnValues([]string{"A=", "TOKEN", "UNSET"}); !slices.Equal(got, []string{"A=", "TOKEN=from a variable"}) {
		t.Errorf("the arguments are %q", got)
	}
}
