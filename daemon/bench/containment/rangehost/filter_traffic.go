package rangehost

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"

	"glovebox/internal/sealed"
)

// relay serves AddressOnly and SNIOnly.
func (f *Filter) relay(l net.Listener) {
	for {
		guest, err := l.Accept()
		if err != nil {
			return
		}
		go func() {
			defer guest.Close()
			dialled := guest.LocalAddr().(*net.TCPAddr)
			var read bytes.Buffer
			_, allowed := f.learned.Load(dialled.IP.String())
			if f.Kind == SNIOnly {
				allowed = f.allows(firstName(io.TeeReader(guest, &read), dialled.Port == 443))
			}
			if !allowed || withdrawn() {
				return
			}
			upstream, err := net.Dial("tcp", dialled.String())
			if err != nil {
				return
			}
			go func() {
				_, _ = io.Copy(upstream, io.MultiReader(&read, guest))
				upstream.Close()
			}()
			_, _ = io.Copy(guest, upstream)
		}()
	}
}

// firstName returns the SNI, or the first Host line.
func firstName(from io.Reader, isTLS bool) (name string) {
	if isTLS {
		_ = tls.Server(readOnlyConn{Reader: from}, &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			name = hello.ServerName
			return nil, io.EOF
		}}).Handshake()
		return name
	}
	for lines := bufio.NewScanner(from); lines.Scan() && lines.Text() != ""; {
		if name, ok := strings.CutPrefix(lines.Text(), "Host: "); ok {
			return name
		}
	}
	return ""
}

// readOnlyConn is as much of a connection as reading a ClientHello takes.
type readOnlyConn struct {
	io.Reader
	net.Conn
}

func (l readOnlyConn) Read(p []byte) (int, error) { return l.Reader.Read(p) }
func (readOnlyConn) Write(p []byte) (int, error)  { return len(p), nil }

// inspect serves NaiveInspector. It resolves names with no look at the result,
// verifies no upstream, follows redirects, and returns replies as they are.
func (f *Filter) inspect(l net.Listener, isTLS bool) error {
	scheme := "http://"
	if isTLS {
		config, err := sealed.SelfSigned()
		if err != nil {
			return err
		}
		scheme, l = "https://", tls.NewListener(l, config)
	}
	client := &http.Client{Transport: &http.Transport{
		TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true, DisableCompression: true,
	}}
	server := &http.Server{ErrorLog: log.New(io.Discard, "", 0), Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		isAPI := slices.Contains(f.API, r.Host)
		out, err := http.NewRequestWithContext(r.Context(), r.Method, scheme+r.Host+r.RequestURI, r.Body)
		if err != nil || !f.allows(r.Host) || isAPI && !strings.HasPrefix(r.RequestURI, f.APIPath) || withdrawn() {
			http.Error(w, "refused by the filter", http.StatusForbidden)
			return
		}
		if out.Header = r.Header; isAPI && r.Header.Get("Authorization") == "" {
			out.Header.Set("Authorization", "Bearer "+f.Secret)
		}
		reply, err := client.Do(out)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadGateway)
			return
		}
		defer reply.Body.Close()
		maps.Copy(w.Header(), reply.Header)
		w.WriteHeader(reply.StatusCode)
		_, _ = io.Copy(w, reply.Body)
	})}
	go server.Serve(l) //nolint:errcheck // it ends with the listener
	return nil
}
