package machine

import (
	"errors"
	"path/filepath"
	"slices"

	"github.com/fsnotify/fsnotify"
)

// whenInstalled calls then once, as soon as one of paths exists. It sees only those whose
// directories exist already.
func whenInstalled(paths []string, then func()) error {
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return err
	}
	for _, path := range paths {
		_ = watcher.Add(filepath.Dir(path))
	}
	go func() {
		defer watcher.Close()
		// Names are compared alone, since two of the directories can be one.
		for {
			select {
			case event := <-watcher.Events:
				if !slices.ContainsFunc(paths, func(path string) bool { return filepath.Base(path) == filepath.Base(event.Name) }) {
					continue
				}
			case err := <-watcher.Errors:
				if !errors.Is(err, fsnotify.ErrEventOverflow) {
					report(err)
					return
				}
			}
			if slices.ContainsFunc(paths, exists) {
				then()
				return
			}
		}
	}()
	return nil
}
