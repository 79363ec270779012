// Package workspace moves a directory into a guest, and the guest's work back out.
//
// On the way in it trusts neither the directory's links nor its git settings. On
// the way out it trusts nothing: the archive is written by the guest. Every
// file is read and written with the rights of the person who ran the command.
package workspace

import (
	"errors"
	"fmt"
	"os"
	"os/user"
	"runtime"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// User is the person whose rights file access has. The zero value is the
// process's own user.
type User struct {
	// Home is the user's home directory, or empty.
	Home       string
	credential *syscall.Credential
}

// InvokingUser is the user who ran sudo, and otherwise the process's own.
func InvokingUser() (User, error) {
	name := os.Getenv("SUDO_UID")
	if os.Geteuid() != 0 || name == "" || name == "0" {
		return User{Home: os.Getenv("HOME")}, nil
	}
	uid, uidErr := strconv.ParseUint(name, 10, 31)
	gid, gidErr := strconv.ParseUint(os.Getenv("SUDO_GID"), 10, 31)
	if uidErr != nil || gidErr != nil {
		return User{}, errors.New("SUDO_UID and SUDO_GID must both be numbers: correct or unset them")
	}
	u := User{credential: &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}}
	// A user who is only in a directory service keeps the primary group.
	if account, err := user.LookupId(name); err == nil {
		u.Home = account.HomeDir
		groups, _ := account.GroupIds()
		for _, group := range groups {
			if id, err := strconv.ParseUint(group, 10, 31); err == nil {
				u.credential.Groups = append(u.credential.Groups, uint32(id))
			}
		}
	}
	return u, nil
}

// Do runs fn with the user's rights. They belong to one thread, so goroutines
// that fn starts do not have them.
func (u User) Do(fn func() error) error {
	if u.credential == nil {
		return fn()
	}
	done := make(chan error)
	go func() {
		groups, err := unix.Getgroups()
		if err != nil {
			done <- err
			return
		}
		own := &syscall.Credential{Gid: uint32(os.Getegid())}
		for _, group := range groups {
			own.Groups = append(own.Groups, uint32(group))
		}
		runtime.LockOSThread()
		if err = becomeOnThread(u.credential); err != nil {
			err = fmt.Errorf("take the rights of uid %d: %w", u.credential.Uid, err)
		} else {
			err = fn()
		}
		// The thread goes back to the pool only as root. Otherwise it ends here.
		if becomeOnThread(own) == nil {
			runtime.UnlockOSThread()
		}
		done <- err
	}()
	return <-done
}

// becomeOnThread sets the effective ids of the calling thread alone. The
// wrappers in package syscall would set those of every thread. It passes
// through root, since only root may set groups.
func becomeOnThread(c *syscall.Credential) error {
	set := func(call uintptr, id uint32) error {
		const keep = ^uintptr(0)
		if _, _, errno := unix.RawSyscall(call, keep, uintptr(id), keep); errno != 0 {
			return errno
		}
		return nil
	}
	if err := set(unix.SYS_SETRESUID, 0); err != nil {
		return err
	}
	groups := make([]int, len(c.Groups))
	for i, group := range c.Groups {
		groups[i] = int(group)
	}
	if err := unix.Setgroups(groups); err != nil {
		return err
	}
	if err := set(unix.SYS_SETRESGID, c.Gid); err != nil {
		return err
	}
	return set(unix.SYS_SETRESUID, c.Uid)
}

// Open opens a file for reading, with the user's rights.
func (u User) Open(name string) (f *os.File, err error) {
	err = u.Do(func() error {
		f, err = os.Open(name)
		return err
	})
	return f, err
}
