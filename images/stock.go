package images

import (
	"errors"
	"maps"
	"slices"

	"glovebox/images/internal/failure"
	"glovebox/images/oci"
	"glovebox/internal/tool"
)

// The names of two stock images, which Setup makes from Debian's packages.
const (
	// Base is always made, and is the default of sessions.
	Base = "base"
	// Docker also runs builds.
	Docker = "docker"
)

// stockSource is the Source of every stock image, and of no other.
const stockSource = "Debian 13"

// ErrNotStock means that another image has a stock image's name.
var ErrNotStock = errors.New("not the stock image")

// recipe describes a stock image.
type recipe struct {
	// packages are those beyond the base image's.
	packages []string
	config   oci.Config
}

const stockLanguage = "LANG=C.UTF-8"

var stockEnv = []string{"PATH=" + tool.SystemPath, stockLanguage}

// Each has the account `user`, which sessions take where an image names none. Their services then run as root.
var recipes = map[string]recipe{
	Base: {config: oci.Config{User: "user", Env: stockEnv}},
	"dev": {
		packages: []string{
			"build-essential", "cmake", "file", "git-lfs", "jq", "less", "nano", "nodejs", "npm", "pkgconf", "python3-dev",
			"ripgrep", "rsync", "sqlite3", "unzip", "vim-tiny", "wget", "zip", "zstd",
		},
		// That is where pip and npm put the programs that `user` installs.
		config: oci.Config{Env: []string{"PATH=" + tool.SystemPath + ":/home/user/.local/bin", stockLanguage}},
	},
	"code-interpreter": {
		packages: []string{"python3-ipykernel", "python3-jupyter-client", "python3-matplotlib", "python3-pandas", "python3-tornado"},
		config: oci.Config{
			User: "user",
			// daemon/front/e2b reads these.
			Env:    append([]string{"GLOVEBOX_E2B_START=1", "GLOVEBOX_E2B_MEMORY_MB=1024", "GLOVEBOX_E2B_ENVIRON=/tmp/.sandbox-environ"}, stockEnv...),
			Cmd:    []string{"python3", "/usr/local/lib/glovebox-interpreter/server.py"},
			Health: []string{"bash", "-c", ": </dev/tcp/127.0.0.1/49999"},
		},
	},
	Docker: {
		packages: []string{"docker-buildx", "docker-cli", "docker-compose", "docker.io"},
		config: oci.Config{
			Env: stockEnv, Cmd: []string{"start-docker"},
			Health: []string{"curl", "--fail", "--silent", "--show-error", "--unix-socket", "/run/docker.sock", "http://localhost/_ping"},
		},
	},
}

// StockNames lists the images that Setup can make.
func StockNames() []string { return slices.Sorted(maps.Keys(recipes)) }

// IsStock reports whether Setup made the image.
func (m Image) IsStock() bool { return m.Tenant == Shared && m.Source == stockSource }

// Stock finds the image that Setup made, and never another that has its name.
func (s *Store) Stock(name string) (Image, error) {
	image, err := s.Resolve(Shared, name)
	if err == nil && !image.IsStock() {
		return Image{}, failure.New(ErrNotStock, "the shared image %q is not the stock one: remove it with `glovebox image rm %[1]s`, "+
			"after importing it under another name, and run `glovebox setup --image %[1]s`", name)
	}
	return image, err
}

func notInstalled(name string) error {
	return failure.New(ErrNotFound, "the stock image %q is not installed: run `sudo glovebox setup --image %[1]s` on the host", name)
}

// stockToMake returns the stock images that a set-up must build.
func (s *Store) stockToMake(o SetupOptions) (names []string, _ error) {
	for _, name := range o.Images {
		if _, known := recipes[name]; !known {
			return nil, failure.New(ErrInvalid, "there is no stock image %.80q: choose from %q", name, StockNames())
		}
	}
	_, noKernel := s.Kernel()
	for _, name := range StockNames() {
		wanted := name == Base || slices.Contains(o.Images, name)
		switch _, err := s.Stock(name); {
		case wanted && errors.Is(err, ErrNotStock):
			return nil, err
		case err == nil && o.Refresh, err != nil && wanted, name == Base && noKernel != nil:
			names = append(names, name)
		}
	}
	return names, nil
}
