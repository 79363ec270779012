package machine

import (
	"errors"
	"slices"
	"strings"
)

// containerStores says where each container engine keeps its layers. An overlay cannot
// have another as its upper layer, so these need the disk itself, on any root.
var containerStores = map[string][]string{
	"dockerd":    {"/var/lib/docker"},
	"containerd": {"/var/lib/containerd"},
	"buildkitd":  {"/var/lib/buildkit"},
	"podman":     {"/var/lib/containers"},
	"buildah":    {"/var/lib/containers"},
}

// placeVolumes settles which directories mountVolumes puts on the disk, and adds those
// that the image lacks to the layer.
func (m *Machine) placeVolumes() (err error) {
	l, asked := m.layer, m.volumes
	if m.writable {
		// They take writes already, and a commit keeps what is in them.
		asked = nil
	}
	for program, stores := range containerStores {
		if l.inImage("/usr/bin/"+program) || l.inImage("/usr/sbin/"+program) || l.inImage("/usr/local/bin/"+program) {
			asked = append(asked, stores...)
		}
	}
	for i, dir := range asked {
		asked[i] = resolve(l.image, dir)
	}
	slices.Sort(asked)
	covered := []string{"/dev", "/proc", "/sys", "/run", "/tmp", Workspace, resolve(l.image, "/home"), resolve(l.image, "/root")}
	m.volumes = nil
	for _, dir := range asked {
		_, isDir := ownerOf(l.image + dir)
		isCovered := slices.ContainsFunc(covered, func(above string) bool { return strings.HasPrefix(dir+"/", above+"/") })
		// A mount would hide what an older agent's session wrote there.
		isWritten := exists(m.stage + "/disk/rootfs/upper" + dir)
		// What the agent generates in /etc would be hidden.
		if dir == "/" || dir == "/etc" || l.inImage(dir) && !isDir || isCovered || isWritten {
			continue
		}
		m.volumes, covered, err = append(m.volumes, dir), append(covered, dir), errors.Join(err, l.mkdir(dir))
	}
	return err
}

func (m *Machine) mountVolumes() error {
	for _, dir := range m.volumes {
		if err := m.overlayOnDisk(dir); err != nil {
			return err
		}
	}
	return nil
}
