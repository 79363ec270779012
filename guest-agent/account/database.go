// Package account knows who work is done as: the image's users and groups, and
// the session's defaults.
package account

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"glovebox/guest-agent/internal/fault"
	"glovebox/internal/text"
)

const maxTableSize = 8 << 20

// User is an identity to act as.
type User struct {
	Name        string // Empty for a uid that has no entry.
	UID, GID    uint32
	Groups      []uint32
	Home, Shell string
	// Privileged makes Do pass every file's permission checks, as root would.
	Privileged bool
}

// Database reads passwd and group, again whenever they change. Either may be missing.
type Database struct{ passwd, group table }

// NewDatabase reads the files in the directory etc.
func NewDatabase(etc string) *Database {
	return &Database{
		passwd: table{path: filepath.Join(etc, "passwd"), columns: 7},
		group:  table{path: filepath.Join(etc, "group"), columns: 4},
	}
}

// Lookup resolves USER or USER:GROUP, each a name or a number, as OCI images write
// them. Empty is "user" if there is one, and otherwise root.
func (d *Database) Lookup(spec string) (User, error) {
	users, groups := d.passwd.load(), d.group.load()
	name, group, _ := strings.Cut(spec, ":")
	if name == "" {
		if name = "user"; find(users, name) == nil {
			name = "root"
		}
	}
	u := User{Home: "/"}
	if entry := find(users, name); entry != nil {
		u.Name, u.UID, u.Shell = entry.fields[0], entry.id, entry.fields[6]
		u.GID, _ = parseID(entry.fields[3])
		if filepath.IsAbs(entry.fields[5]) {
			u.Home = filepath.Clean(entry.fields[5])
		}
	} else if name == "root" || name == "0" {
		u.Name, u.Home = "root", "/root"
	} else if id, ok := parseID(name); ok {
		u.UID, u.GID = id, id
	} else {
		return User{}, fault.UnknownUser("no user %q in the guest's /etc/passwd; name one that is there, or a numeric uid", name)
	}

	if group == "" {
		u.Groups = []uint32{u.GID}
		for _, g := range groups {
			if u.Name != "" && g.id != u.GID && g.fields[3] != "" && slices.Contains(strings.Split(g.fields[3], ","), u.Name) {
				u.Groups = append(u.Groups, g.id)
			}
		}
		return u, nil
	}
	if entry := find(groups, group); entry != nil {
		u.GID = entry.id
	} else if id, ok := parseID(group); ok || group == "root" {
		u.GID = id
	} else {
		return User{}, fault.UnknownUser("no group %q in the guest's /etc/group; name one that is there, or a numeric gid", group)
	}
	u.Groups = []uint32{u.GID}
	return u, nil
}

// Names returns a function that names an owner and a group as of now, by number
// where there is no entry.
func (d *Database) Names() func(uid, gid uint32) (owner, group string) {
	users, groups := d.passwd.load(), d.group.load()
	return func(uid, gid uint32) (string, string) { return nameOf(users, uid), nameOf(groups, gid) }
}

type entry struct {
	id     uint32
	fields []string
}

func find(entries []entry, key string) *entry {
	id, numeric := parseID(key)
	for i, e := range entries {
		if e.fields[0] == key || (numeric && e.id == id) {
			return &entries[i]
		}
	}
	return nil
}

func nameOf(entries []entry, id uint32) string {
	for _, e := range entries {
		if e.id == id {
			return strings.ToValidUTF8(e.fields[0], "\uFFFD")
		}
	}
	return strconv.FormatUint(uint64(id), 10)
}

// parseID refuses the highest id, which the kernel reads as "leave unchanged".
func parseID(s string) (uint32, bool) {
	id, err := strconv.ParseUint(s, 10, 32)
	if err != nil || id == 1<<32-1 {
		return 0, false
	}
	return uint32(id), true
}

type table struct {
	path    string
	columns int

	mu      sync.Mutex
	version fileVersion
	entries []entry
}

type fileVersion struct {
	inode   uint64
	size    int64
	changed unix.Timespec
}

func (t *table) load() []entry {
	var st unix.Stat_t
	if unix.Stat(t.path, &st) != nil || st.Mode&unix.S_IFMT != unix.S_IFREG {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if version := (fileVersion{st.Ino, st.Size, st.Ctim}); version != t.version {
		f, err := os.Open(t.path)
		if err != nil {
			return t.entries
		}
		defer f.Close()
		data, err := io.ReadAll(io.LimitReader(f, maxTableSize))
		if err != nil {
			return t.entries
		}
		t.version, t.entries = version, parseTable(string(text.Decode(data)), t.columns)
	}
	return t.entries
}

// parseTable skips malformed lines, as the C library does.
func parseTable(table string, columns int) []entry {
	var entries []entry
	for line := range strings.Lines(table) {
		fields := make([]string, columns)
		copy(fields, strings.SplitN(strings.TrimSpace(line), ":", columns))
		if id, ok := parseID(fields[2]); ok && fields[0] != "" && fields[0][0] != '#' {
			entries = append(entries, entry{id, fields})
		}
	}
	return entries
}
