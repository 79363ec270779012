package files

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/fsnotify/fsnotify"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"glovebox/guest-agent/internal/fault"
	v1 "glovebox/proto/glovebox/v1"
)

var changes = []struct {
	op     fsnotify.Op
	change v1.FileChange
}{
	{fsnotify.Create, v1.FileChange_FILE_CHANGE_CREATE},
	{fsnotify.Write, v1.FileChange_FILE_CHANGE_WRITE},
	{fsnotify.Remove, v1.FileChange_FILE_CHANGE_REMOVE},
	{fsnotify.Rename, v1.FileChange_FILE_CHANGE_RENAME},
	{fsnotify.Chmod, v1.FileChange_FILE_CHANGE_CHMOD},
}

// WatchFiles implements the service. It ends when the directory is removed or renamed,
// and fails when changes were lost.
func (s *Service) WatchFiles(req *v1.WatchFilesRequest, stream v1.FileService_WatchFilesServer) error {
	c, err := s.begin(req)
	if err != nil {
		return err
	}
	notify, err := fsnotify.NewWatcher()
	if err != nil {
		return fault.From(err)
	}
	defer notify.Close()
	w := &watch{call: c, notify: notify, stream: stream, recursive: req.GetRecursive()}
	err = c.user.Do(func() (err error) {
		if w.path, err = filepath.EvalSymlinks(c.path); err != nil {
			return err
		}
		if _, err := os.Stat(w.path + "/"); err != nil {
			return err
		}
		return w.add(w.path, false)
	})
	if err == nil {
		err = stream.Send(&v1.WatchFilesResponse{})
	}
	for err == nil {
		select {
		case event := <-notify.Events:
			if event.Name == w.path && event.Has(fsnotify.Remove|fsnotify.Rename) {
				return nil
			}
			err = w.handle(event)
		case err = <-notify.Errors:
			if errors.Is(err, fsnotify.ErrEventOverflow) {
				return fault.New(codes.ResourceExhausted, unix.EOVERFLOW, "changes came faster than they were read, and some are lost; list the directory and watch again")
			}
		case <-stream.Context().Done():
			err = stream.Context().Err()
		}
	}
	return fault.From(err)
}

type watch struct {
	call
	notify    *fsnotify.Watcher
	stream    v1.FileService_WatchFilesServer
	recursive bool
}

func (w *watch) handle(event fsnotify.Event) error {
	if event.Name == w.path || strings.HasPrefix(filepath.Base(event.Name), temporaryPrefix) {
		return nil
	}
	for _, c := range changes {
		if event.Has(c.op) {
			if err := w.send(event.Name, c.change); err != nil {
				return err
			}
		}
	}
	if w.recursive && event.Has(fsnotify.Create) {
		if info, err := os.Lstat(event.Name); err == nil && info.IsDir() {
			return w.user.Do(func() error { return w.add(event.Name, true) })
		}
	}
	return nil
}

// add watches dir. What a new directory holds was made before it could be watched,
// so with announce it is reported now.
func (w *watch) add(dir string, announce bool) error {
	err := w.notify.Add(dir)
	var entries []fs.DirEntry
	if err == nil && w.recursive {
		entries, err = os.ReadDir(dir)
	}
	if err != nil {
		if dir != w.path && (errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission)) {
			return nil
		}
		return pathError("watch", dir, err)
	}
	for _, e := range entries {
		path := filepath.Join(dir, e.Name())
		if announce && !strings.HasPrefix(e.Name(), temporaryPrefix) {
			if err := w.send(path, v1.FileChange_FILE_CHANGE_CREATE); err != nil {
				return err
			}
		}
		if e.IsDir() {
			if err := w.add(path, announce); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *watch) send(path string, change v1.FileChange) error {
	name, err := filepath.Rel(w.path, path)
	if err != nil {
		return err
	}
	return w.stream.Send(&v1.WatchFilesResponse{Name: text(name), Change: change})
}
