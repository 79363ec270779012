package backend

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	mathrand "math/rand/v2"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

// Bucket is the one that a new server has.
const Bucket = "glovebox"

// s3Ports is how many a server takes, from its own up.
const s3Ports = 8

// socketsOf finds those that SeaweedFS makes for a port. They are the whole machine's, whatever the network.
func socketsOf(port uint16) []string {
	found, _ := filepath.Glob(fmt.Sprintf("/tmp/seaweedfs-*-%d.sock", port)) // the pattern is valid
	return found
}

// freePorts returns the first of a run, below those that the kernel gives out.
func freePorts(at Place) uint16 {
	for {
		first, free := 10000+mathrand.N[uint16](2000)*s3Ports, true
		for port := first; port < first+s3Ports && free; port++ {
			conn, err := at.Dial(context.Background(), "tcp", fmt.Sprint("127.0.0.1:", port))
			if free = err != nil && socketsOf(port) == nil; err == nil {
				conn.Close()
			}
		}
		if free {
			return first
		}
	}
}

// S3 is a running server.
type S3 struct {
	server
	port uint16
	// URL is the bucket's.
	URL, AccessKey, SecretKey string
	Client                    *minio.Client
}

// StartS3 runs SeaweedFS or the Versity gateway, whichever programs has. The first holds writes back for its first 15 seconds.
func StartS3(at Place, programs string, host netip.Addr) (*S3, error) {
	address := netip.AddrPortFrom(host, freePorts(at))
	s := &S3{port: address.Port(), URL: fmt.Sprintf("http://%s/%s", address, Bucket), AccessKey: "glovebox", SecretKey: rand.Text()}
	port := func(n uint16) uint16 { return address.Port() + n }
	args := strings.Fields(fmt.Sprintf("weed server -dir . -ip 127.0.0.1 -master.telemetry=false -master.electionTimeout 100ms -master.heartbeatInterval 20ms "+
		"-master.volumeSizeLimitMB 2048 -volume.max 64 -volume.minFreeSpace 100MiB -s3 -s3.ip.bind %s -s3.port %d -s3.port.iceberg 0 -s3.port.grpc %d "+
		"-master.port %d -master.port.grpc %d -volume.port %d -volume.port.grpc %d -filer.port %d -filer.port.grpc %d -filer.localSocket filer.sock -s3.localSocket s3.sock",
		address.Addr(), port(0), port(1), port(2), port(3), port(4), port(5), port(6), port(7)))
	if _, err := os.Stat(filepath.Join(programs, "weed")); err != nil {
		args = []string{"versitygw", "--quiet", "--keep-alive", "--port", address.String(), "posix", "."}
	}
	if _, err := os.Stat(filepath.Join(programs, args[0])); err != nil {
		return nil, fmt.Errorf("%s has no S3 server: run `make fleet-servers`", programs)
	}
	var err error
	s.Client, err = minio.New(address.String(), &minio.Options{
		Creds: credentials.NewStaticV4(s.AccessKey, s.SecretKey, ""), Region: "us-east-1", MaxRetries: 1, Transport: &http.Transport{DialContext: at.Dial},
	})
	if err := errors.Join(err, os.Mkdir(at.Dir, 0o700)); err != nil {
		return nil, err
	}
	s.server = server{Place: at, stop: syscall.SIGKILL, ready: s.probe, command: func() *exec.Cmd {
		cmd := exec.Command(filepath.Join(programs, args[0]), args[1:]...)
		cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
		cmd.Env = []string{
			"TMPDIR=" + at.Dir, "AWS_ACCESS_KEY_ID=" + s.AccessKey, "AWS_SECRET_ACCESS_KEY=" + s.SecretKey,
			"ROOT_ACCESS_KEY=" + s.AccessKey, "ROOT_SECRET_KEY=" + s.SecretKey,
		}
		return cmd
	}}
	return s, s.Restart()
}

// Stop ends the server as a crash would. It can be repeated.
func (s *S3) Stop() {
	s.server.Stop()
	for n := range uint16(s3Ports) {
		for _, socket := range socketsOf(s.port + n) {
			os.Remove(socket)
		}
	}
}

// probe succeeds once the bucket takes an object.
func (s *S3) probe(ctx context.Context) error {
	exists, err := s.Client.BucketExists(ctx, Bucket)
	if err == nil && !exists {
		err = s.Client.MakeBucket(ctx, Bucket, minio.MakeBucketOptions{})
	}
	if err != nil {
		return err
	}
	return s.Put(ctx, "probe", "x")
}

// Put stores or replaces an object.
func (s *S3) Put(ctx context.Context, name, content string) error {
	_, err := s.Client.PutObject(ctx, Bucket, name, strings.NewReader(content), int64(len(content)), minio.PutObjectOptions{})
	return err
}

// Get returns an object.
func (s *S3) Get(ctx context.Context, name string) (string, error) {
	object, err := s.Client.GetObject(ctx, Bucket, name, minio.GetObjectOptions{})
	if err != nil {
		return "", err
	}
	defer object.Close()
	content, err := io.ReadAll(object)
	return string(content), err
}

// List returns the sizes of the objects under a prefix, by their names.
func (s *S3) List(ctx context.Context, prefix string) (map[string]int64, error) {
	sizes := map[string]int64{}
	for object := range s.Client.ListObjectsIter(ctx, Bucket, minio.ListObjectsOptions{Prefix: prefix, Recursive: true}) {
		if object.Err != nil {
			return nil, object.Err
		}
		sizes[object.Key] = object.Size
	}
	return sizes, nil
}
