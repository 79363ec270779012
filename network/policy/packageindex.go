package policy

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"glovebox/internal/yamlfile"
)

// The keys of the section `indexes`.
const (
	Pip             = "pip"
	UV              = "uv"
	NPM             = "npm"
	NPMScopes       = "npm_scopes"
	Go              = "go"
	Cargo           = "cargo"
	CargoRegistries = "cargo_registries"
)

const (
	maxIndexes  = 64
	maxIndexURL = 1024
	// sparse starts the URL of a cargo index that is no git repository.
	sparse = "sparse+"
)

var (
	indexKeys = []string{Pip, UV, NPM, NPMScopes, Go, Cargo, CargoRegistries}
	// No tool splits these characters, or takes one for a quote or a variable.
	indexURLForm = regexp.MustCompile(`^[A-Za-z0-9._~%+=:@/-]+$`)
	// npm reads an underscore in a variable's name as a dash.
	scopeForm    = regexp.MustCompile(`^@[a-z0-9][a-z0-9.-]{0,63}$`)
	registryForm = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9_-]{0,63}$`)
)

// Index is where one of a guest's tools gets its packages. It allows nothing.
type Index struct {
	Key string
	// Name is an npm scope, or the name of a cargo registry.
	Name string
	URL  string
}

// Indexes lists them by key, and a key's main one first. Do not change the result.
func (p *Policy) Indexes() []Index {
	if p == nil {
		return nil
	}
	return p.indexes
}

// MayHaveIndexes is false only for a document that has none, and costs far less than Parse.
func MayHaveIndexes(doc string) bool {
	// An escape or UTF-16 can spell the key in other bytes.
	return strings.Contains(doc, "indexes") || strings.ContainsAny(doc, "\\\x00")
}

func (r *reader) packageIndexes(n *yaml.Node) {
	if n == nil {
		return
	}
	if apt := yamlfile.Lookup(n, "apt"); apt != nil {
		r.Fail(apt, "apt takes its mirrors from the image: remove this, and build the image with `glovebox setup --mirror URL` or a sources list of its own")
	}
	f := r.Fields(n, "indexes", indexKeys...)
	for _, key := range indexKeys {
		switch n := f[key]; {
		case n == nil:
		case key == NPMScopes:
			r.namedIndexes(n, key, scopeForm, `"@team"`, "lower-case letters, digits, dots and dashes")
		case key == CargoRegistries:
			r.namedIndexes(n, key, registryForm, "team", "letters, digits, dashes and underscores")
		default:
			items := r.filled(n, "indexes."+key)
			if len(items) > 1 && (key == NPM || key == Cargo) {
				r.Fail(items[1], "%s takes one URL: give the others names, under %s or %s", key, NPMScopes, CargoRegistries)
			}
			for _, item := range items {
				r.packageIndex(item, Index{Key: key})
			}
		}
	}
}

func (r *reader) namedIndexes(n *yaml.Node, key string, form *regexp.Regexp, example, letters string) {
	if n.Kind != yaml.MappingNode {
		r.Fail(n, "%s must be a mapping: write {%s: URL}", key, example)
		return
	}
	for pair := range slices.Chunk(n.Content, 2) {
		ix := Index{Key: key, Name: r.text(pair[0], "a name")}
		switch {
		case !form.MatchString(ix.Name):
			r.Fail(pair[0], "%q cannot be a name in %s: write one such as %s, of %s", clip(ix.Name), key, example, letters)
		case key == CargoRegistries && slices.Contains([]string{cargoVariable(cargoMirror), cargoVariable("crates-io")}, cargoVariable(ix.Name)):
			r.Fail(pair[0], "the name %q is reserved: put a mirror of the default registry under `cargo`", ix.Name)
		case slices.ContainsFunc(r.indexes, func(o Index) bool { return o.Key == key && cargoVariable(o.Name) == cargoVariable(ix.Name) }):
			r.Fail(pair[0], "%s appears twice in %s: keep one", ix.Name, key)
		}
		r.packageIndex(pair[1], ix)
	}
}

func (r *reader) packageIndex(n *yaml.Node, ix Index) {
	if ix.URL = r.text(n, "an index's URL"); r.Err() != nil {
		return
	}
	if err := ix.normalize(); err != nil {
		r.Fail(n, "the index of %s %v", ix.Tool(), err)
	}
	if r.indexes = append(r.indexes, ix); len(r.indexes) > maxIndexes {
		r.Fail(n, "there are more than %d indexes: list fewer", maxIndexes)
	}
}

// normalize checks the URL. No error repeats it, since it may hold a password.
func (ix *Index) normalize() error {
	raw, isSparse := ix.URL, false
	if ix.Key == Cargo || ix.Key == CargoRegistries {
		raw, isSparse = strings.CutPrefix(raw, sparse)
	}
	u, err := url.Parse(raw)
	switch {
	case err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "":
		return errors.New("is not an HTTP URL: write one such as https://index.example.com/path")
	case u.User != nil:
		return errors.New("has a login, which the guest could read: remove it, and add a credential to the host's rule")
	case strings.ContainsAny(raw, "?#"):
		return errors.New("has a query or a fragment: remove it")
	}
	if u.Host, err = indexHost(u); err != nil {
		return fmt.Errorf("cannot be reached: %w", err)
	}
	if ix.URL = u.String(); len(ix.URL) > maxIndexURL || !indexURLForm.MatchString(ix.URL) || strings.Contains(raw, " ") {
		return fmt.Errorf("must be one URL of at most %d bytes: put several in a list, and write any unusual character as %%XX", maxIndexURL)
	}
	if isSparse {
		ix.URL = sparse + strings.TrimSuffix(ix.URL, "/") + "/"
	}
	return nil
}

func indexHost(u *url.URL) (string, error) {
	name, err := CanonicalName(u.Hostname())
	if err != nil || u.Port() == "" {
		return name, err
	}
	port, err := parsePort(u.Port())
	return fmt.Sprintf("%s:%d", name, port), err
}

// Tool names what uses the index, for a person.
func (ix Index) Tool() string {
	tool, _, _ := strings.Cut(ix.Key, "_")
	return strings.TrimSpace(tool + " " + ix.Name)
}

func (ix Index) address() *url.URL {
	u, _ := url.Parse(strings.TrimPrefix(ix.URL, sparse)) // normalize has parsed it
	return u
}

// Index decides a request such as the first that the index's tool makes.
func (s Set) Index(ix Index) Decision {
	u := ix.address()
	port, _ := parsePort(cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme]))
	d := s.Connection(u.Hostname(), port)
	if d.Verdict == Deny || d.Mode != Inspect {
		return d
	}
	path, query := "/example", ""
	switch {
	case ix.Key == Pip || ix.Key == UV:
		path = "/example/"
	case ix.Key == NPMScopes:
		path = "/" + ix.Name + "%2fexample"
	case ix.Key == Go:
		path = "/example.com/module/@v/list"
	case strings.HasPrefix(ix.URL, sparse):
		path = "/config.json"
	case ix.Key != NPM:
		path, query = "/info/refs", "service=git-upload-pack"
	}
	return s.Request(u.Hostname(), port, "GET", strings.TrimSuffix(u.EscapedPath(), "/")+path, query)
}
