package machine

import (
	"errors"
	"io/fs"
	"os"
)

const ttyGroup = 5

// setUpDevices gives /dev what udev or a container runtime would. A kernel may lack a device.
func setUpDevices() error {
	errs := []error{
		os.Chmod("/dev/fuse", 0o666), os.Chown("/dev/tty", 0, ttyGroup), os.Chown("/dev/ptmx", 0, ttyGroup),
		os.Symlink("/proc/kcore", "/dev/core"),
	}
	for name, target := range map[string]string{"fd": "", "stdin": "/0", "stdout": "/1", "stderr": "/2"} {
		errs = append(errs, os.Symlink("/proc/self/fd"+target, "/dev/"+name))
	}
	_ = mountAll(mount{"mqueue", "/dev/mqueue", "mqueue", inert, ""})
	for _, err := range errs {
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}
