package machine

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"

	"glovebox/guest-agent/internal/tarstream"
)

// ExportRoot writes the root as tar. Where the agent generated or mounted something,
// it writes what the image has there. caPEM is taken out of rebuilt bundles.
func (m *Machine) ExportRoot(ctx context.Context, w io.Writer, caPEM []byte) error {
	view, image, upper := m.stage+"/view", m.stage+"/image", m.stage+"/disk/rootfs/upper"
	return tarstream.Write(ctx, w, view, tarstream.Options{
		Faithful: true, Links: true,
		Source: func(name string) string {
			path := "/" + name
			if !m.layer.generated[path] {
				return view + path
			}
			if _, err := os.Lstat(upper + path); !errors.Is(err, fs.ErrNotExist) {
				return view + path
			}
			// A path that the image lacks is skipped, like a file that was just removed.
			return image + path
		},
		Edit: func(name string) func([]byte) []byte {
			if !m.identity.bundles["/"+name] || len(caPEM) == 0 {
				return nil
			}
			return func(bundle []byte) []byte { return bytes.ReplaceAll(bundle, caPEM, nil) }
		},
	})
}

// InImage returns where the image's own copy of a directory can be read, or "" if
// it has none that the guest sees.
func (m *Machine) InImage(dir string) string {
	image := m.stage + "/image"
	dir = resolve(image, dir)
	if _, isDir := ownerOf(image + dir); !isDir || strings.HasPrefix(dir+"/", "/tmp/") || strings.HasPrefix(dir+"/", "/run/") {
		return ""
	}
	return image + dir
}
