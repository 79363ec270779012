package guest

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/durationpb"

	guestv1 "glovebox/proto/glovebox/guest/v1"
	v1 "glovebox/proto/glovebox/v1"
)

// These tests run on synctest's clock, with the real limits.
func inBubble(t *testing.T, name string, fn func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, fn) })
}

func attach(ctx context.Context, c *Client, spec *v1.ProcessSpec) error {
	return drain(c.Processes.AttachProcess(ctx, &v1.AttachProcessRequest{ProcessId: "p", Spec: spec}))
}

func TestHungAgent(t *testing.T) {
	file := &v1.ReadFileResponse{Info: &v1.FileInfo{}}
	drips := func(s grpc.ServerStream) (err error) {
		for offset := uint64(0); err == nil; offset++ {
			err = says(wrote(offset, "x")).then(sleeps(time.Second))(s)
		}
		return err
	}
	for name, tc := range map[string]struct {
		ping, agent behaviour
		call        func(context.Context, *Client) error
	}{
		"reply": {pong, hangs, func(ctx context.Context, c *Client) error {
			return errorOf(c.Files.StatFile(ctx, &v1.StatFileRequest{}))
		}},
		"download": {pong, says(file).then(hangs), func(ctx context.Context, c *Client) error {
			return drain(c.Files.ReadFile(ctx, &v1.ReadFileRequest{}))
		}},
		"upload": {pong, hangs, func(ctx context.Context, c *Client) error {
			s, err := c.Files.WriteFile(ctx)
			for err == nil {
				err = s.Send(&v1.WriteFileRequest{Data: make([]byte, 1<<20)})
			}
			return errorOf(s.CloseAndRecv())
		}},
		"start":   {pong, hangs, func(ctx context.Context, c *Client) error { return attach(ctx, c, nil) }},
		"process": {hangs, says(started).then(hangs), func(ctx context.Context, c *Client) error { return attach(ctx, c, nil) }},
		"stdin": {hangs, hangs, func(ctx context.Context, c *Client) error {
			return errorOf(c.Processes.WriteStdin(ctx, &v1.WriteStdinRequest{}))
		}},
		"ignored timeout": {pong, says(started).then(drips), func(ctx context.Context, c *Client) error {
			return attach(ctx, c, &v1.ProcessSpec{Timeout: durationpb.New(time.Minute)})
		}},
	} {
		inBubble(t, name, func(t *testing.T) {
			start := time.Now()
			wantCode(t, tc.call(t.Context(), fakeAgent(t, tc.ping, tc.agent)), codes.DeadlineExceeded)
			if waited := time.Since(start); waited > 5*time.Minute {
				t.Fatalf("waited %v", waited)
			}
		})
	}
}

func TestTimeouts(t *testing.T) {
	inBubble(t, "quiet process", func(t *testing.T) {
		c := fakeAgent(t, pong, says(started).then(sleeps(time.Hour)).then(says(exited(0))))
		if err := attach(t.Context(), c, nil); !errors.Is(err, io.EOF) {
			t.Fatal(err)
		}
	})
	inBubble(t, "slow caller", func(t *testing.T) {
		c := fakeAgent(t, pong, says(started, wrote(0, "a"), wrote(9, "after a gap"), exited(0)))
		s, err := c.Processes.AttachProcess(t.Context(), &v1.AttachProcessRequest{Spec: &v1.ProcessSpec{Timeout: durationpb.New(time.Second)}})
		for err == nil {
			time.Sleep(time.Hour)
			_, err = s.Recv()
		}
		if !errors.Is(err, io.EOF) {
			t.Fatal(err)
		}
	})
}

func TestFloodIsHeldToTheWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sent atomic.Int64
		c := fakeAgent(t, pong, func(s grpc.ServerStream) (err error) {
			for err == nil {
				err = s.SendMsg(&v1.ExportArchiveResponse{Data: make([]byte, 32<<10)})
				sent.Add(32 << 10)
			}
			return err
		})
		s, err := c.Files.ExportArchive(t.Context(), &v1.ExportArchiveRequest{})
		// Reading fast is what would make gRPC grow a window.
		const read = 16 << 20
		for n := 0; n < read && err == nil; n += 32 << 10 {
			_, err = s.Recv()
		}
		synctest.Wait()
		if ahead := sent.Load() - read; err != nil || ahead > window+(256<<10) {
			t.Fatalf("the agent got %d bytes ahead: %v", ahead, err)
		}
		if err := c.WaitReady(t.Context()); err != nil {
			t.Fatalf("one full stream blocked another: %v", err)
		}
	})
}

func TestDroppedLinkIsRedialledAtOnce(t *testing.T) {
	for name, drop := range map[string]func(*Client, net.Conn){
		"reset": func(c *Client, _ net.Conn) { c.Reset() },
		"cut":   func(_ *Client, conn net.Conn) { conn.Close() },
	} {
		inBubble(t, name, func(t *testing.T) {
			c := fakeAgent(t, pong, says(started).then(hangs))
			dial, conns := c.dial, make(chan net.Conn, 1)
			c.dial = func(ctx context.Context) (net.Conn, error) {
				conn, err := dial(ctx)
				conns <- conn
				return conn, err
			}
			start := time.Now()
			for range 5 {
				result := make(chan error)
				go func() { result <- attach(t.Context(), c, nil) }()
				synctest.Wait()
				drop(c, <-conns)
				wantCode(t, <-result, codes.Unavailable)
			}
			if waited := time.Since(start); waited > 0 {
				t.Fatalf("backed off for %v", waited)
			}
			c.Close()
			wantCode(t, c.WaitReady(t.Context()), codes.Unavailable)
		})
	}
}

func TestWaitReady(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := fakeAgent(t, pong, hangs)
		dial, listening := c.dial, time.Now().Add(time.Second)
		c.dial = func(ctx context.Context) (net.Conn, error) {
			if time.Now().Before(listening) {
				return nil, errors.New("still booting")
			}
			return dial(ctx)
		}
		ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
		defer cancel()
		if err := c.WaitReady(ctx); !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), "still booting") {
			t.Fatalf("before the agent listens: %v", err)
		}
		if err := c.WaitReady(t.Context()); err != nil || time.Since(listening) > 10*time.Millisecond {
			t.Fatalf("%v late: %v", time.Since(listening), err)
		}
	})
}

func TestNotAnAgent(t *testing.T) {
	for name, peer := range map[string]func(net.Conn){
		"silent": func(c net.Conn) { _, _ = io.Copy(io.Discard, c) },
		"garbage": func(c net.Conn) {
			go func() { _, _ = io.Copy(io.Discard, c) }()
			_, _ = c.Write([]byte(strings.Repeat("\x1b[2Jjunk", 9999)))
		},
	} {
		inBubble(t, name, func(t *testing.T) {
			c := Connect(func(context.Context) (net.Conn, error) {
				ours, theirs := net.Pipe()
				go peer(theirs)
				return ours, nil
			}, false)
			defer c.Close()
			_, err := c.Control.Ping(t.Context(), &guestv1.PingRequest{})
			if err == nil || strings.Contains(err.Error(), "\x1b") {
				t.Fatalf("got %q", err)
			}
		})
	}
}

func TestCallersMetadataStaysOnTheHost(t *testing.T) {
	seen := make(chan metadata.MD, 1)
	c := fakeAgent(t, func(s grpc.ServerStream) error {
		md, _ := metadata.FromIncomingContext(s.Context())
		seen <- md
		return pong(s)
	}, hangs)
	if err := c.WaitReady(metadata.AppendToOutgoingContext(t.Context(), "authorization", "key")); err != nil {
		t.Fatal(err)
	}
	if md := <-seen; len(md.Get("authorization")) > 0 {
		t.Fatalf("the guest saw %v", md)
	}
}

func TestAWaitSendsKeepalivesToAStalledGuest(t *testing.T) {
	woken := make(chan struct{})
	wake := sync.OnceFunc(func() { close(woken) })
	c := fakeAgent(t, func(s grpc.ServerStream) error {
		wake()
		return pong(s)
	}, func(s grpc.ServerStream) error {
		<-woken
		return says(started, exited(0))(s)
	})
	defer wake()
	c.timeouts.keepalive = time.Millisecond
	if err := drain(c.Processes.AttachProcess(t.Context(), &v1.AttachProcessRequest{ProcessId: "p"})); !errors.Is(err, io.EOF) {
		t.Errorf("the stream ended with %v", err)
	}
}
