package squashfs

import (
	"archive/tar"
	"strings"
)

const xattrPrefix = "SCHILY.xattr."

// MaxNameBytes bounds the name of a file or an attribute.
const MaxNameBytes = 255

// WriteHeader avoids PAX where it can: mksquashfs 4.5 strips the leading "/" and
// "../" from a symbolic link's target in a PAX record.
func WriteHeader(w *tar.Writer, h *tar.Header) error {
	h.Format = tar.FormatGNU
	if len(h.PAXRecords) > 0 {
		h.Format = tar.FormatPAX
	}
	return w.WriteHeader(h)
}

// KeepXattr keeps file capabilities and users' attributes. The rest describe
// the machine that built the image, or would steer the guest's overlay.
func KeepXattr(key, value string, kind byte) bool {
	name, ok := strings.CutPrefix(key, xattrPrefix)
	if !ok || value == "" || len(name) > MaxNameBytes || kind != tar.TypeReg && kind != tar.TypeDir {
		return false
	}
	own, user := strings.CutPrefix(name, "user.")
	return name == "security.capability" || user && own != "" && !strings.HasPrefix(own, "overlay.")
}
