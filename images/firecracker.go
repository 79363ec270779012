package images

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"glovebox/images/internal/failure"
	"glovebox/jailer/firecracker"
)

const (
	firecrackerTag    = "v1.17.0"
	firecrackerSuffix = "-" + firecrackerTag + "-x86_64"
	firecrackerSHA256 = "06094a1108ae9e82aa4c23a775aa92758f53f1175d422270d9d6162cb9ade558"
	firecrackerURL    = "https://github.com/firecracker-microvm/firecracker/releases/download/" +
		firecrackerTag + "/firecracker" + firecrackerSuffix + ".tgz"
	maxReleaseBytes = 256 << 20
)

// errUnreachable marks a download that failed for want of a route or a server.
var errUnreachable = errors.New("unreachable")

// Firecracker returns the two programs from PATH if they can be used, or else
// those that Setup downloaded. Only the latter are verified to be the pinned release.
func (s *Store) Firecracker() (vmm, itsJailer string, verified bool, err error) {
	vmm, itsJailer, notOnPath := firecrackerOnPath()
	if notOnPath == nil {
		return vmm, itsJailer, false, nil
	}
	dir := s.path("firecracker", firecrackerTag)
	vmm, itsJailer = filepath.Join(dir, "firecracker"), filepath.Join(dir, "jailer")
	if exists(vmm) && exists(itsJailer) {
		return vmm, itsJailer, true, nil
	}
	return "", "", false, failure.New(ErrNotFound, "no Firecracker is in %s, and %v: run `glovebox setup` where it can download the release, or put firecracker and jailer %s on PATH",
		s.dir, notOnPath, firecrackerTag)
}

func firecrackerOnPath() (vmm, itsJailer string, err error) {
	vmm, err = exec.LookPath("firecracker")
	itsJailer, jailerErr := exec.LookPath("jailer")
	if err != nil || jailerErr != nil {
		return "", "", errors.New("PATH lacks firecracker or its jailer")
	}
	if _, err := firecracker.Check(vmm, itsJailer); err != nil {
		return "", "", fmt.Errorf("the one on PATH cannot be used (%w)", err)
	}
	return vmm, itsJailer, nil
}

// downloadFirecracker reads nothing out of the archive before its checksum matches.
func (s *Store) downloadFirecracker(ctx context.Context, work, url, wantSum string) error {
	archive := filepath.Join(work, "firecracker.tgz")
	if err := download(ctx, url, archive); err != nil {
		return err
	}
	sum, _, err := hashFile(archive)
	if err != nil {
		return err
	}
	if sum != wantSum {
		return fmt.Errorf("the Firecracker download has SHA-256 %s, not the pinned %s, and was discarded: "+
			"try again, put firecracker and jailer on PATH, or go without by --vmm qemu", sum, wantSum)
	}
	f, err := os.Open(archive)
	if err != nil {
		return err
	}
	defer f.Close()
	z, err := gzip.NewReader(f)
	if err != nil {
		return err
	}
	dir := filepath.Join(work, "firecracker")
	wanted := map[string]string{"firecracker" + firecrackerSuffix: "firecracker", "jailer" + firecrackerSuffix: "jailer"}
	for files := tar.NewReader(z); len(wanted) > 0; {
		h, err := files.Next()
		if err != nil {
			return fmt.Errorf("the Firecracker release lacks one of its programs: %w", err)
		}
		base := filepath.Base(h.Name)
		if name, ok := wanted[base]; ok && h.Typeflag == tar.TypeReg {
			if err := saveFile(filepath.Join(dir, name), files, 0o555); err != nil {
				return err
			}
			delete(wanted, base)
		}
	}
	return publishTree(dir, s.path("firecracker", firecrackerTag))
}

// download gives up within seconds where packets are dropped.
func download(ctx context.Context, url, path string) error {
	transport := &http.Transport{
		Proxy:                 http.ProxyFromEnvironment,
		DialContext:           (&net.Dialer{Timeout: 5 * time.Second}).DialContext,
		TLSHandshakeTimeout:   5 * time.Second,
		ResponseHeaderTimeout: 15 * time.Second,
	}
	defer transport.CloseIdleConnections()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	resp, err := (&http.Client{Transport: transport, Timeout: 10 * time.Minute}).Do(req)
	if err != nil {
		return failure.New(errUnreachable, "%w", err)
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return failure.New(errUnreachable, "the server answered %d", resp.StatusCode)
	}
	err = saveFile(path, io.LimitReader(resp.Body, maxReleaseBytes), 0o600)
	if local := new(os.PathError); err != nil && !errors.As(err, &local) {
		return failure.New(errUnreachable, "%w", err)
	}
	return err
}
