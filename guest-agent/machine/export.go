package machine

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"log"
	"os"
	"path/filepath"

	"glovebox/guest-agent/container"
	"glovebox/guest-agent/internal/tarstream"
	"glovebox/guest-agent/trust"
)

// ExportRoot writes the root as tar. Where the agent generated or mounted something,
// it writes what the image has there. caPEM is taken out of every trust store.
func (m *Machine) ExportRoot(ctx context.Context, w io.Writer, caPEM []byte) error {
	view, image, upper := m.stage+"/view", m.stage+"/image", m.stage+"/disk/rootfs/upper"
	ca, noCA := trust.Parse(caPEM)
	return tarstream.Write(ctx, w, view, tarstream.Options{
		Faithful: true, Links: true,
		Source: func(name string) string {
			path := "/" + name
			if m.layer.generated[path] {
				if _, err := os.Lstat(upper + path); errors.Is(err, fs.ErrNotExist) {
					// A path that the image lacks is skipped, like a file that was just removed.
					return image + path
				}
			}
			if servesOnlyTheSession(view, path) {
				return ""
			}
			return view + path
		},
		Edit: func(name string) func([]byte) []byte {
			if noCA != nil || !trust.MayHold(name) {
				return nil
			}
			return func(store []byte) []byte {
				store, err := ca.Remove(store)
				if err != nil {
					log.Printf("the gateway's CA stays in /%s: %v", name, err)
				}
				return store
			}
		},
	})
}

// servesOnlyTheSession reports whether path was added after boot to lead to the agent or the CA.
func servesOnlyTheSession(root, path string) bool {
	if filepath.Base(path) == filepath.Base(container.Wrapper) {
		target, _ := os.Readlink(root + path)
		return target == ownProgram
	}
	return trust.IsOnlyNSSModule(root+path) || trust.MayLinkToAnchor(path) && resolve(root, path) == identityDir+"/"+trust.CAFile
}

// InImage returns where the image's own copy of a directory can be read, or "" if
// it has none.
func (m *Machine) InImage(dir string) string {
	image := m.stage + "/image"
	dir = resolve(image, dir)
	if _, isDir := ownerOf(image + dir); !isDir {
		return ""
	}
	return image + dir
}
