package images

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"glovebox/images/internal/check"
	"glovebox/internal/must"
)

func TestWhichStockImagesAreMade(t *testing.T) {
	s := newStore(t)
	want := func(o SetupOptions, names ...string) {
		t.Helper()
		if got, err := s.stockToMake(o); err != nil || !slices.Equal(got, names) {
			t.Errorf("%+v makes %q (%v), want %q", o, got, err, names)
		}
	}
	want(SetupOptions{}, Base)
	want(SetupOptions{Images: []string{"dev"}}, Base, "dev")
	_, err := s.stockToMake(SetupOptions{Images: []string{"java"}})
	check.WantError(t, err, ErrInvalid, `["base" "code-interpreter" "dev" "docker"]`)
	_, err = s.Resolve("tenant", "dev")
	check.WantError(t, err, ErrNotFound, "glovebox setup --image dev")

	// An image that the operator gave a stock name is never replaced, nor taken for the stock one.
	must.Get(importImage(t, s, imageOf(t, entries{file("a", "")}), Options{Name: Docker}))(t)
	_, err = s.stockToMake(SetupOptions{Images: []string{Docker}, Refresh: true})
	check.WantError(t, err, ErrNotStock, "glovebox image rm docker")
	root := filepath.Join(s.dir, "root")
	must.Do(t, os.WriteFile(root, nil, 0o600))
	must.Get(s.add(t.Context(), s.dir, root, nameRecord{Name: "dev", Source: stockSource}, nil))(t)
	want(SetupOptions{Images: []string{"dev"}}, Base)
	want(SetupOptions{Refresh: true}, Base, "dev")
}

func TestDriveOfModules(t *testing.T) {
	s, k := testAssets(t)
	work, done, err := s.work(t.Context())
	must.Do(t, err)
	defer done()
	must.Do(t, s.ensureModules(t.Context(), work, k.digest))
	indexes := check.Command(t, "sqfscat", s.ModulesPath(k.digest), "modules.dep", "modules.alias")
	for _, line := range []string{"kernel/bridge.ko: kernel/stp.ko kernel/llc.ko", "alias rtnl-link-bridge bridge", "alias char-major-10-200 tun"} {
		if !strings.Contains(indexes, "\n"+line+"\n") {
			t.Errorf("no index has %q", line)
		}
	}
}
