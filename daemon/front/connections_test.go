package front

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"testing"

	"glovebox/internal/must"
)

func TestIdleConnectionsMakeRoomAndBusyOnesStay(t *testing.T) {
	entered, release := make(chan struct{}), make(chan struct{})
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/slow" {
			close(entered)
			<-release
		}
	})}
	l := limitConnections(server, must.Get(net.Listen("tcp", "127.0.0.1:0"))(t), 4)
	go server.Serve(l) //nolint:errcheck // it ends with Close
	defer server.Close()
	get := func(path string) error {
		reply, err := (&http.Client{Transport: &http.Transport{}}).Get("http://" + l.Addr().String() + path)
		if err == nil {
			err = reply.Body.Close()
		}
		return err
	}
	slow := make(chan error)
	go func() { slow <- get("/slow") }()
	<-entered
	var idle []net.Conn
	for range 20 {
		idle = append(idle, must.Get(net.Dial("tcp", l.Addr().String()))(t))
		defer idle[len(idle)-1].Close()
	}
	must.Do(t, get("/"))
	for _, conn := range idle[:18] {
		if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
			t.Errorf("an old idle connection read %v", err)
		}
	}
	close(release)
	must.Do(t, <-slow)
}

// A browser sends all of a body before it reads.
func TestARefusedUploadGetsItsAnswer(t *testing.T) {
	server := &http.Server{Handler: http.NotFoundHandler()}
	l := limitConnections(server, must.Get(net.Listen("tcp", "127.0.0.1:0"))(t), 4)
	go server.Serve(l) //nolint:errcheck // it ends with Close
	defer server.Close()
	conn := must.Get(net.Dial("tcp", l.Addr().String()))(t)
	defer conn.Close()
	body := make([]byte, 32<<20)
	must.Get(fmt.Fprintf(conn, "PUT / HTTP/1.1\r\nHost: example.com\r\nContent-Length: %d\r\n\r\n%s", len(body), body))(t)
	reply := must.Get(http.ReadResponse(bufio.NewReader(conn), nil))(t)
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusNotFound {
		t.Errorf("got %s", reply.Status)
	}
}
