package kubernetes_test

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/name"
	oci "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"glovebox/internal/must"
	"glovebox/jailer/qemu"
	"glovebox/test/harness"
	"glovebox/test/lab/root"
)

const (
	nodes        = 2
	nodePackages = "systemd-sysv,udev,dbus,kmod,linux-image-cloud-amd64,procps,iproute2,nftables,containerd,runc,containernetworking-plugins,busybox-static"
)

// startNodes boots Debian machines that have KVM, containerd, a kubelet and the image.
func (c *cluster) startNodes() {
	t := c.t
	system := must.Get(root.Debian(t.Context(), filepath.Join(harness.LongFile(t, "."), "servers"), "trixie", nodePackages))(t)
	tree := filepath.Join(c.Dir, "tree")
	in := func(path string) string { return filepath.Join(tree, path) }
	const units = "etc/systemd/system/"
	must.Do(t, errors.Join(root.Stage(tree, system, nil), root.Stage(in("node"), "node", nil),
		os.Remove(in("etc/hostname")), os.Remove(in("etc/containerd/config.toml")),
		os.Symlink("/node/containerd.toml", in("etc/containerd/config.toml")),
		os.Link(in("node/node.service"), in(units+"node.service")), os.Symlink("../node.service", in(units+"multi-user.target.wants/node.service"))))
	for _, file := range []string{filepath.Join(c.tools, "kubelet"), filepath.Join(c.tools, "kube-proxy"), filepath.Join(c.Dir, "kubeconfig"), harness.LongFile(t, "fleet/image.tar")} {
		must.Do(t, root.Stage(in("node/"+filepath.Base(file)), file, nil))
	}
	c.writePauseImage(in("node/pause.tar"), in("usr/bin/busybox"))
	must.Do(t, root.MakeExt4(t.Context(), filepath.Join(c.Dir, "disk"), tree))
	for n := 1; n <= nodes; n++ {
		node := fmt.Sprint("node", n)
		c.logged(node, "qemu-system-x86_64", "-nodefaults", "-no-user-config", "-display", "none", "-no-reboot", "-serial", "stdio",
			"-machine", "q35,sata=off,smbus=off,smm=off", "-m", "4096", "-accel", "tcg", "-cpu", qemu.EmulatedCPU, "-smp", "1",
			"-drive", "if=virtio,format=raw,snapshot=on,file=disk",
			"-netdev", "tap,id=net,script=no,downscript=no,ifname="+node, "-device", fmt.Sprint("virtio-net-pci,romfile=,netdev=net,mac=02:00:00:00:00:0", n),
			"-kernel", system+"/vmlinuz", "-initrd", system+"/initrd.img",
			"-append", fmt.Sprintf("console=ttyS0 quiet init_on_alloc=0 %s root=/dev/vda rw net.ifnames=0 systemd.hostname=%s systemd.setenv=N=%d", qemu.EmulatedKernelArgs(), node, n))
	}
	c.await("the nodes", "wait", "--for=condition=Ready", "node/node1", "node/node2")
}

// writePauseImage makes the one that holds each pod's namespaces.
func (c *cluster) writePauseImage(path, busybox string) {
	t := c.t
	var files bytes.Buffer
	program, archive := must.Get(os.ReadFile(busybox))(t), tar.NewWriter(&files)
	must.Do(t, archive.WriteHeader(&tar.Header{Name: "sleep", Mode: 0o755, Size: int64(len(program))}))
	must.Get(archive.Write(program))(t)
	must.Do(t, archive.Close())
	layer := must.Get(tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(files.Bytes())), nil }))(t)
	image := must.Get(mutate.ConfigFile(empty.Image, &oci.ConfigFile{
		OS: "linux", Architecture: "amd64", RootFS: oci.RootFS{Type: "layers"}, Config: oci.Config{Entrypoint: []string{"/sleep", "86400"}},
	}))(t)
	must.Do(t, tarball.WriteToFile(path, name.MustParseReference("registry.example.com/pause:test"), must.Get(mutate.AppendLayers(image, layer))(t)))
}
