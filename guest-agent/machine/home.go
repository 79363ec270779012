package machine

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"glovebox/guest-agent/account"
)

// Settle gives the workspace to the session's user, and returns a home directory that
// the user can write. Calls must not overlap.
func (m *Machine) Settle(u account.User) (home string, err error) {
	if m.settled != nil && m.settled.user == [2]uint32{u.UID, u.GID} {
		return m.settled.home, nil
	}
	if owner, _ := ownerOf(Workspace); owner != u.UID {
		if err := os.Chown(Workspace, int(u.UID), int(u.GID)); err != nil {
			return "", err
		}
	}
	if home, err = m.makeHome(u); err != nil {
		return "", fmt.Errorf("make a home directory: %w", err)
	}
	m.settled = &userHome{[2]uint32{u.UID, u.GID}, home}
	return home, nil
}

type userHome struct {
	user [2]uint32
	home string
}

func (m *Machine) makeHome(u account.User) (string, error) {
	home := u.Home
	onDisk := m.writable || m.homes[home] || strings.HasPrefix(home, "/home/")
	owner, isDir := ownerOf(home)
	switch {
	case isDir && owner == u.UID && home != "/" && onDisk:
		return home, nil
	case isDir && owner == u.UID && home != "/":
		// A service's account, such as one that lives in /var/lib.
		if m.overlayOnDisk(home) == nil {
			return home, nil
		}
	}
	// Accounts without a home name a system directory, or one that is not there.
	if !strings.HasPrefix(home, "/home/") {
		home = filepath.Join("/home", filepath.Base(cmp.Or(u.Name, strconv.Itoa(int(u.UID)))))
	}
	if err := os.MkdirAll(home, 0o755); err != nil {
		return "", err
	}
	return home, os.Chown(home, int(u.UID), int(u.GID))
}

func ownerOf(path string) (uid uint32, isDir bool) {
	var st unix.Stat_t
	err := unix.Stat(path, &st)
	return st.Uid, err == nil && st.Mode&unix.S_IFMT == unix.S_IFDIR
}
