package oci

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"glovebox/internal/must"
)

var someDigest = "sha256:" + strings.Repeat("0", 64)

func TestSettingsSurviveDocker(t *testing.T) {
	read := func(document []byte) Config { return must.Get(readConfig(section(document), "", 1))(t).Config }
	got := read([]byte(`{"os": "linux", "architecture": "amd64", "rootfs": {"diff_ids": ["` + someDigest + `"]}, "config": {
		"User": "app", "WorkingDir": "srv/", "Env": ["A=$b", "junk"], "Entrypoint": ["init"], "Cmd": ["serve"], "OnBuild": ["RUN make"],
		"Shell": ["bash", "-c"], "Volumes": {"/b/": {}, "a": {}}, "Healthcheck": {"Test": ["CMD-SHELL", "ping || exit 1"], "Interval": 5}}}`))
	want := Config{
		User: "app", WorkDir: "/srv", Env: []string{"A=$b"}, Entrypoint: []string{"init"}, Cmd: []string{"serve"}, OnBuild: []string{"RUN make"},
		Shell: []string{"bash", "-c"}, Volumes: []string{"/b", "/a"}, Health: []string{"bash", "-c", "ping || exit 1"},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	want.Volumes = []string{"/a", "/b"}
	if diff := cmp.Diff(want, read(must.Get(got.ForDocker(someDigest))(t))); diff != "" {
		t.Error(diff)
	}
}

func TestChanges(t *testing.T) {
	parent := Config{User: "app", WorkDir: "/srv", Env: []string{"A=1", "AB=2"}, Entrypoint: []string{"init"}, Cmd: []string{"old"}}
	want := Config{User: "app", WorkDir: "/new", Env: []string{"AB=2", "A=", "C=3"}, Entrypoint: []string{"init"}, Cmd: []string{"new"}}
	if diff := cmp.Diff(want, parent.With(Changes{Env: map[string]string{"C": "3", "A": ""}, WorkDir: "/new/", Cmd: []string{"new"}})); diff != "" || parent.Env[0] != "A=1" {
		t.Error(diff, parent)
	}
	for _, bad := range []Changes{{WorkDir: "relative"}, {Env: map[string]string{"A=B": ""}}, {Cmd: []string{"\x00"}}, {User: strings.Repeat("u", maxSettingsBytes+1)}} {
		if bad.Check() == nil {
			t.Errorf("%.80v was accepted", bad)
		}
	}
}
