package indexes

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"glovebox/network/policy"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fixture is a home directory that configures each real tool, and one loopback
// server that stands for every index.
func fixture(t *testing.T) *Finder {
	mux := http.NewServeMux()
	page := func(pattern, body string) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, body) })
	}
	mux.HandleFunc("py.example.com/simple/pip/", func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password == "hunter2" {
			fmt.Fprint(w, `<a href="http://ads.example.com/">x</a> <a href="//pyfiles.example.com/p/pip-1.whl#sha256=0">pip</a>`)
		}
	})
	page("npm.example.com/ms", `{"versions": {"1": {"dist": {"tarball": "http:\/\/npm.example.com/ms/-/ms-1.tgz"}}}}`)
	mux.Handle("npm.example.com/ms/-/", http.RedirectHandler("http://npmfiles.example.com:8080/a?signature=hunter2", http.StatusFound))
	mux.Handle("go.example.com/golang.org/", http.RedirectHandler("http://gofiles.example.com/a.zip", http.StatusFound))
	page("cargo.example.com/index/config.json", `{"dl": "http://cargofiles.example.com/{prefix}/{crate}"}`)
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)

	home := t.TempDir()
	for name, content := range map[string]string{
		"pip.conf":           "[global]\nindex-url = http://me:hunter2@py.example.com/simple\nextra-index-url =\n  http://extra.example.com/simple\n  http://127.0.0.1:9/simple\n",
		".npmrc":             "registry=http://npm.example.com/\n@corp:registry=http://scoped.example.com/\n",
		"sources.list":       "deb http://apt.example.com/debian stable main\ndeb mirror+file:" + home + "/mirrors stable main\n",
		"mirrors":            "# http://old.example.com\nhttp://mirror.example.com/debian\tpriority:1\n",
		"apt.conf":           fmt.Sprintf(`Dir::Etc::SourceList "%[1]s/sources.list"; Dir::Etc::SourceParts "%[1]s/none"; Dir::State::Lists "%[1]s"; Dir::State::status "/dev/null"; Dir::Cache "%[1]s";`, home),
		".cargo/config.toml": "[source.crates-io]\nreplace-with = 'mirror'\n[source.mirror]\nregistry = \"sparse+http://cargo.example.com/index/\"\n# index = \"http://old.example.com\"\n[registries.corp]\nindex = 'https://cargogit.example.com/corp/index.git'\n",
		".config/uv/uv.toml": "\ufeffindex-url = 'http://uv.example.com/simple'\r\nextra-index-url = [\r\n  # 'http://old.example.com'\r\n  'http://uvextra.example.com/simple',\r\n]\r\n",
		"pyproject.toml":     "[project.urls]\nurl = 'http://ads.example.com'\n[[tool.uv.index]]\nname = 'gpu'\nurl = \"http://uvproject.example.com/whl\" # 'http://old.example.com'\n",
		".git/HEAD":          "ref: refs/heads/main\n",
		".git/objects/x":     "",
		".git/refs/x":        "",
		".git/config":        "[remote \"origin\"]\nurl = https://me:hunter2@git.example.com/me/app.git\n[remote \"fork\"]\nurl = git@ssh.example.com:you/app.git\n",
	} {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(home, name)), 0o755))
		must(t, os.WriteFile(filepath.Join(home, name), []byte(content), 0o644))
	}
	must(t, syscall.Mkfifo(filepath.Join(home, "uv.toml"), 0o644))
	return &Finder{
		Dir: home,
		Env: []string{"PATH=" + os.Getenv("PATH"), "HOME=" + home, "PYENV_ROOT=" + os.Getenv("PYENV_ROOT"), "PIP_CONFIG_FILE=" + home + "/pip.conf", "APT_CONFIG=" + home + "/apt.conf",
			"XDG_CONFIG_DIRS=" + home, "UV_INDEX=corp=http://uvnamed.example.com/simple", "GOPROXY=http://go.example.com,direct", "GOSUMDB=sum.example.com+key", "TEST_TELEMETRY_DIR=/dev/null"},
		Transport: &http.Transport{DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, server.Listener.Addr().String())
		}},
		Resolve: func(_ context.Context, host string) ([]netip.Addr, error) {
			return map[string][]netip.Addr{
				"cargo.example.com":      {netip.MustParseAddr("10.1.1.1")},
				"cargofiles.example.com": {netip.MustParseAddr("10.2.2.2")},
			}[host], nil
		},
	}
}

func TestPolicyFromTheRealTools(t *testing.T) {
	doc, notes, err := fixture(t).Policy(t.Context())
	must(t, err)
	all := string(doc) + strings.Join(notes, "\n")
	t.Log(all)
	for _, unwanted := range []string{"hunter2", "ads.example.com", "old.example.com"} {
		if strings.Contains(all, unwanted) {
			t.Errorf("the output holds %q", unwanted)
		}
	}
	p, err := policy.Parse("new", doc)
	must(t, err)
	set := policy.Set{Session: p}
	for tool, needs := range map[string][]string{
		"pip3":    {"py.example.com 80 /simple/a/", "pyfiles.example.com 443 /p/a.whl", "extra.example.com 80 /simple/a/"},
		"npm":     {"npm.example.com 80 /a", "npmfiles.example.com 8080 /a", "scoped.example.com 80 /@corp%2fa"},
		"apt-get": {"apt.example.com 80 /debian/pool/a.deb", "mirror.example.com 80 /debian/pool/a.deb"},
		"go":      {"go.example.com 80 /a/@v/list", "gofiles.example.com 80 /a.zip", "sum.example.com 443 /lookup/a"},
		"git":     {"git.example.com 443 /me/app.git/info/refs", "ssh.example.com 443 /you/app/info/refs"},
		// cargo's and uv's files are read whether or not they are installed.
		"sh": {"cargo.example.com 80 /index/config.json", "cargofiles.example.com 80 /it/oa/itoa", "cargogit.example.com 443 /corp/index.git/info/refs",
			"uv.example.com 80 /simple/a/", "uvextra.example.com 80 /simple/a/", "uvproject.example.com 80 /whl/a/", "uvnamed.example.com 80 /simple/a/"},
	} {
		t.Run(tool, func(t *testing.T) {
			if _, err := exec.LookPath(tool); err != nil {
				t.Skip(err)
			}
			for _, need := range needs {
				var host, path string
				var port uint16
				_, err := fmt.Sscan(need, &host, &port, &path)
				must(t, err)
				if d := set.Request(host, port, "GET", path, "service=git-upload-pack"); d.Verdict != policy.Allow {
					t.Error(d.Explanation)
				}
				if set.Request(host, port, "PUT", path, "").Verdict != policy.Deny {
					t.Errorf("PUT %s is allowed", need)
				}
			}
		})
	}
	if set.Request("git.example.com", 443, "POST", "/other/app.git/git-upload-pack", "").Verdict != policy.Deny {
		t.Error("another repository is allowed")
	}
	if d := set.Request("cargogit.example.com", 443, "POST", "/corp/index.git/git-upload-pack", ""); d.Verdict != policy.Allow {
		t.Error("an index that is a git repository cannot be fetched:", d.Explanation)
	}
	if set.Address(netip.MustParseAddr("10.1.1.1"), nil).Verdict != policy.Allow || set.Address(netip.MustParseAddr("10.2.2.2"), nil).Verdict != policy.Deny {
		t.Error("want the configured index's private address open, and not the one that the index named")
	}
}

func TestPolicyCarriesTheIndexes(t *testing.T) {
	f := fixture(t)
	f.Transport, f.Env = nil, append(f.Env, "CARGO_REGISTRIES_MY_TEAM_INDEX=sparse+https://team.example.com/team-cargo-remote3/", "CARGO_REGISTRIES_PAID_INDEX=sparse+https://paid.example.com/a1B2c3D4e5F6g7H8/")
	doc, notes, err := f.Policy(t.Context())
	must(t, err)
	p, err := policy.Parse("new", doc)
	must(t, err)
	got := map[string]string{}
	for _, ix := range p.Indexes() {
		got[ix.Tool()] += ix.URL + " "
		if d := (policy.Set{Session: p}).Index(ix); d.Verdict != policy.Allow {
			t.Errorf("%v: %s", ix, d.Explanation)
		}
	}
	for _, c := range [][3]string{
		{"pip3", "pip", "http://py.example.com/simple http://extra.example.com/simple "},
		{"npm", "npm", "http://npm.example.com/ "},
		{"npm", "npm @corp", "http://scoped.example.com/ "},
		{"go", "go", "http://go.example.com "},
		{"sh", "uv", "http://uv.example.com/simple http://uvnamed.example.com/simple http://uvextra.example.com/simple "},
		{"sh", "cargo", "sparse+http://cargo.example.com/index/ "},
		{"sh", "cargo corp", "https://cargogit.example.com/corp/index.git "},
		{"sh", "cargo my-team", "sparse+https://team.example.com/team-cargo-remote3/ "},
		{"sh", "cargo paid", ""},
	} {
		if _, err := exec.LookPath(c[0]); err == nil && got[c[1]] != c[2] {
			t.Errorf("%s: got %q, want %q", c[1], got[c[1]], c[2])
		}
	}
	if said := strings.Join(notes, "\n"); !strings.Contains(said, "paid.example.com may hold a token") || strings.Contains(said+string(doc), "a1B2") {
		t.Errorf("the notes: %s", said)
	}
}

func TestPipStatesItsDefault(t *testing.T) {
	if _, err := exec.LookPath("pip3"); err != nil {
		t.Skip(err)
	}
	s := &toolFindings{Finder: &Finder{Env: []string{"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir(), "PIP_CONFIG_FILE=/dev/null"}}}
	if s.pip(t.Context()); len(s.indexes) != 1 || s.indexes[0].url.Scheme != "https" {
		t.Errorf("got %v, %v", s.indexes, s.notes)
	}
}

// `make test` installs uv.
func TestUvStatesItsDefault(t *testing.T) {
	bin, err := filepath.Abs("../../.cache/uv/bin")
	must(t, err)
	t.Setenv("PATH", bin)
	if _, err := exec.LookPath("uv"); err != nil {
		t.Skip(err)
	}
	home := t.TempDir()
	s := &toolFindings{Finder: &Finder{Dir: home, Env: []string{"HOME=" + home, "XDG_CONFIG_DIRS=" + home}}}
	if s.uv(t.Context()); len(s.indexes) != 1 || s.indexes[0].url.Scheme != "https" {
		t.Errorf("got %v, %v", s.indexes, s.notes)
	}
}
