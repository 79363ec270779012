// Package job is what the lab's host side and its init say to each other.
package job

// Paths in the lab.
const (
	// File holds a Job as JSON. It is in the initramfs, or in a server's root.
	File = "/job.json"
	// Disk is where the local disk is mounted.
	Disk = "/lab"
	// Package is the .deb on a server, and PreviousPackage that of the last release.
	Package         = Disk + "/glovebox.deb"
	PreviousPackage = Disk + "/previous.deb"
)

// ShareTag names the host's root over virtiofs.
const ShareTag = "host"

// Job is a list of commands. All of them run, one after another. A server
// runs its one command at every boot, until that ends with no reboot under way.
type Job struct {
	// FileSystem is the local disk's type. A server mounts its own.
	FileSystem string
	Env        []string
	Commands   []Command
}

// Command is a program and its working directory.
type Command struct {
	// Label, if not empty, names the command in a line that gives its result.
	Label string
	Args  []string
	Dir   string
}

// Message is sent as JSON over the lab's one virtio-serial port.
type Message struct {
	Stdout, Stderr []byte `json:",omitempty"`
	// Exit is in the last message: the first status that was not zero, or zero.
	Exit *int `json:",omitempty"`
}
