package service

import (
	"fmt"
	"strings"
	"testing"

	"glovebox/images/oci"
	v1 "glovebox/proto/glovebox/v1"
)

func TestPlan(t *testing.T) {
	image := oci.Config{Entrypoint: []string{"init"}, Cmd: []string{"serve"}, Health: []string{"ping"}}
	for _, c := range []struct {
		asked      *v1.Service
		image      oci.Config
		user, want string
	}{
		{nil, image, "", "[init serve] [ping] 0 /"},
		{nil, oci.Config{Entrypoint: []string{""}, Cmd: []string{"serve"}, WorkDir: "/app"}, "app", "[serve] [] app /app"},
		{&v1.Service{Command: []string{"mine"}, ProcessId: "chosen"}, image, "app", "[mine] [ping]  "},
		{&v1.Service{ReadyCommand: []string{"true"}, User: "u", Cwd: "/c"}, image, "app", "[init serve] [true] u /c"},
		{nil, oci.Config{}, "", "no ENTRYPOINT or CMD"},
		{&v1.Service{Command: []string{strings.Repeat("x", maxBytes)}}, image, "", "at most 128 KiB"},
	} {
		s, err := Plan(c.asked, c.image, c.user)
		got := fmt.Sprintf("%v %v %s %s%s", s.GetCommand(), s.GetReadyCommand(), s.GetUser(), s.GetCwd(), s.GetProcessId())
		if err == nil && got != c.want || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %q and %v, want %q", got, err, c.want)
		}
	}
}
