package control

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"syscall"

	"glovebox/guest-agent/internal/fault"
	"glovebox/guest-agent/internal/tarstream"
	"glovebox/guest-agent/trust"
	"glovebox/proto/filetar"
	guestv1 "glovebox/proto/glovebox/guest/v1"
)

// ScanDirectory implements the service.
func (s *Service) ScanDirectory(req *guestv1.ScanDirectoryRequest, stream guestv1.GuestService_ScanDirectoryServer) error {
	dir := req.GetPath()
	if req.GetImage() {
		if dir = s.machine.InImage(dir); dir == "" {
			return nil
		}
	}
	options := tarstream.Options{Holes: true, KeepGoing: true, Prune: func(name string) bool { return strings.HasSuffix("/"+name, "/.git/objects") }}
	// A project can be a home directory, and what the agent put there is no part of the work.
	options.Source = func(name string) string {
		if trust.IsOnlyNSSModule(dir + "/" + name) {
			return ""
		}
		return dir + "/" + name
	}
	for _, name := range req.GetNames() {
		options.Names = append(options.Names, string(name))
	}
	switch req.GetDetail() {
	case guestv1.ScanDetail_SCAN_DETAIL_LISTING:
		options.Describe = stamp
	case guestv1.ScanDetail_SCAN_DETAIL_DIGESTS:
		options.Describe = digests{}.describe
	}
	return fault.From(tarstream.Send(
		func(data []byte) error { return stream.Send(&guestv1.ScanDirectoryResponse{Data: data}) },
		func(w io.Writer) error { return tarstream.Write(stream.Context(), w, dir, options) },
	))
}

// stamp relies on the overlay, which shows the image's inode number and ctime until
// a file is first changed. It may use the number's upper half to name the layer.
func stamp(_ string, st *syscall.Stat_t) (map[string]string, error) {
	return map[string]string{
		filetar.RecordSize:  strconv.FormatInt(st.Size, 10),
		filetar.RecordStamp: fmt.Sprintf("%x.%x", uint32(st.Ino), st.Ctim.Nano()),
	}, nil
}

// digests holds the records of each inode, so that hard links are read once.
type digests map[[2]uint64]map[string]string

func (d digests) describe(source string, st *syscall.Stat_t) (records map[string]string, err error) {
	inode := [2]uint64{st.Dev, st.Ino}
	if records = d[inode]; records == nil {
		if records, err = digest(source); err == nil && st.Nlink > 1 {
			d[inode] = records
		}
	}
	return records, err
}

func digest(source string) (map[string]string, error) {
	// It may have become a FIFO or a link since it was looked at.
	f, err := os.OpenFile(source, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	sum := sha256.New()
	size, err := io.Copy(sum, f)
	return map[string]string{filetar.RecordSize: strconv.FormatInt(size, 10), filetar.RecordSHA256: hex.EncodeToString(sum.Sum(nil))}, err
}
