package gateway

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"encoding/binary"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
)

func noise(n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{1}).Read(data)
	return data
}

func flush(w http.ResponseWriter, text string) {
	_, _ = io.WriteString(w, text)
	w.(http.Flusher).Flush()
}

// clientHello returns the handshake message with which crypto/tls opens.
func clientHello(t testing.TB, sni string) []byte {
	client, server := net.Pipe()
	defer server.Close()
	go handshake(client, sni) //nolint:errcheck // it is cut short
	header := make([]byte, 5)
	_, err := io.ReadFull(server, header)
	must(t, err)
	message := make([]byte, binary.BigEndian.Uint16(header[3:]))
	_, err = io.ReadFull(server, message)
	must(t, err)
	return message
}

func withExtension(hello []byte, kind uint16, data []byte) []byte {
	at := 4 + 2 + 32
	at += 1 + int(hello[at])
	at += 2 + int(binary.BigEndian.Uint16(hello[at:]))
	at += 1 + int(hello[at])
	hello = binary.BigEndian.AppendUint16(slices.Clone(hello), kind)
	hello = append(binary.BigEndian.AppendUint16(hello, uint16(len(data))), data...)
	binary.BigEndian.PutUint16(hello[at:], uint16(len(hello)-at-2))
	binary.BigEndian.PutUint32(hello, 1<<24|uint32(len(hello)-4))
	return hello
}

func records(message []byte, size int) (wire []byte) {
	for piece := range slices.Chunk(message, size) {
		wire = append(binary.BigEndian.AppendUint16(append(wire, tlsHandshakeRecord, 3, 1), uint16(len(piece))), piece...)
	}
	return wire
}

func TestAwkwardHellos(t *testing.T) {
	const padding, encryptedHello, serverHello = 21, 0xfe0d, 2
	plain := clientHello(t, "api.example.com")
	// An outer ECH extension: suite, config id, a key and a payload of noise.
	grease := slices.Concat([]byte{0, 0, 1, 0, 1, 7, 0, 32}, noise(32), []byte{0, 144}, noise(144))
	for _, mode := range []string{"inspect", "passthrough"} {
		r := newRig(t, "allow: [{host: api.example.com, tls: "+mode+"}]")
		r.origin("api.example.com", hello)
		for _, c := range []struct {
			name    string
			wire    []byte
			segment int
			served  bool
		}{
			{"split into segments", records(plain, 1<<14), 3, true},
			{"split into records", records(plain, 7), 1 << 20, true},
			{"nearly 64 KiB", records(withExtension(plain, padding, make([]byte, 63000)), 1<<14), 1400, true},
			{"GREASE ECH", records(withExtension(plain, encryptedHello, grease), 1<<14), 1 << 20, true},
			{"GREASE ECH under another outer name", records(withExtension(clientHello(t, "evil.example.net"), encryptedHello, grease), 1<<14), 1 << 20, false},
			{"over 64 KiB", records(append([]byte{1, 2, 0, 0}, make([]byte, 1<<14)...), 1<<14), 1 << 20, false},
		} {
			conn := r.dial("api.example.com:443")
			for segment := range slices.Chunk(c.wire, c.segment) {
				_, _ = conn.Write(segment)
			}
			reply := make([]byte, 6)
			_, err := io.ReadFull(conn, reply)
			equal(t, mode+", "+c.name, err == nil && reply[0] == tlsHandshakeRecord && reply[5] == serverHello, c.served)
		}
	}
}

func TestEachSideNegotiatesItsOwnVersion(t *testing.T) {
	eachVersion(t, func(t *testing.T, major int) {
		r := newRig(t, "allow: [new.example.com, old.example.com]")
		trailers := func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Trailer", "X-Announced")
			body, _ := io.ReadAll(r.Body)
			flush(w, fmt.Sprint(r.ProtoMajor, " ", string(body), " ", r.Trailer))
			w.Header().Set("X-Announced", "a")
			w.Header().Set(http.TrailerPrefix+"X-Late", "b")
		}
		r.origin("new.example.com", trailers)
		r.origin("old.example.com", trailers, http1Only)
		for url, upstream := range map[string]int{"https://new.example.com/": 2, "https://old.example.com/": 1, "http://new.example.com/": major} {
			req := request(t, "POST", url, io.MultiReader(strings.NewReader("up")))
			req.Trailer = http.Header{"X-Sum": {"1"}, "X-Forwarded-Host": {"evil.example.net"}}
			reply, body := do(t, r.client(major), req)
			equal(t, "the guest's version", reply.ProtoMajor, major)
			equal(t, url, body, fmt.Sprint(upstream, " up map[X-Sum:[1]]"))
			equal(t, "trailers", fmt.Sprint(reply.Trailer), "map[X-Announced:[a] X-Late:[b]]")
		}
	})
}

func TestStreamsFlowBothWaysAsTheyCome(t *testing.T) {
	for _, options := range [][]func(*http.Server){nil, {http1Only}} {
		eachVersion(t, func(t *testing.T, major int) {
			r := newRig(t, "allow: [api.example.com]")
			r.origin("api.example.com", func(w http.ResponseWriter, r *http.Request) {
				_ = http.NewResponseController(w).EnableFullDuplex()
				w.Header().Set("Content-Type", "text/event-stream")
				flush(w, "")
				for lines := bufio.NewScanner(r.Body); lines.Scan(); {
					flush(w, "data: "+lines.Text()+"\n\n")
				}
			}, options...)
			body, send := io.Pipe()
			defer send.Close()
			reply, err := r.client(major).Do(request(t, "POST", "https://api.example.com/", body))
			must(t, err)
			defer reply.Body.Close()
			for i := range 3 {
				fmt.Fprintln(send, i)
				expect(t, reply.Body, fmt.Sprintf("data: %d\n\n", i))
			}
		})
	}
}

func TestServerEndsWhileTheGuestsBodyIsOpen(t *testing.T) {
	eachVersion(t, func(t *testing.T, major int) {
		r := newRig(t, "allow: [{host: api.example.com, paths: [/end, /abort]}]")
		r.origin("api.example.com", func(w http.ResponseWriter, r *http.Request) {
			expect(t, r.Body, "first")
			flush(w, "reply")
			if r.URL.Path == "/abort" {
				panic(http.ErrAbortHandler)
			}
		})
		for path, whole := range map[string]bool{"/end": true, "/abort": false, "/forbidden": true} {
			body, send := io.Pipe()
			defer send.Close()
			go fmt.Fprint(send, "first")
			reply, err := r.client(major).Do(request(t, "POST", "https://api.example.com"+path, body))
			if err == nil {
				_, err = io.ReadAll(reply.Body)
			}
			if (err == nil) != whole || os.IsTimeout(err) {
				t.Errorf("%s: %v", path, err)
			}
		}
	})
}

func TestBodiesPassUnchanged(t *testing.T) {
	data := noise(5 << 20)
	sum := fmt.Sprintf("%x", sha256.Sum256(data))
	eachVersion(t, func(t *testing.T, major int) {
		r := newRig(t, "allow: [api.example.com]")
		r.origin("api.example.com", func(w http.ResponseWriter, r *http.Request) {
			switch r.URL.Path {
			case "/sum":
				hash := sha256.New()
				_, _ = io.Copy(hash, r.Body)
				fmt.Fprintf(w, "%x", hash.Sum(nil))
			case "/full":
				w.WriteHeader(http.StatusRequestEntityTooLarge)
			case "/cut":
				flush(w, "half")
				panic(http.ErrAbortHandler)
			default:
				w.Header()["Content-Type"], w.Header()["Content-Encoding"] = nil, r.Header["Accept-Encoding"]
				http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(data))
			}
		}, http1Only)
		c := r.client(major)
		reply, body := do(t, c, request(t, "GET", "https://api.example.com/file?key=private", nil, "Accept-Encoding", "br"))
		equal(t, "the download is intact", body == string(data), true)
		equal(t, "encoding and type", reply.Header.Get("Content-Encoding")+reply.Header.Get("Content-Type"), "br")
		e := r.awaitEvent(func(e Event) bool { return e.Path == "/file" })
		equal(t, "event", e, Event{Kind: KindRequest, Allowed: true, Host: "api.example.com", Port: 443, Method: "GET", Path: "/file", Status: 200, BytesReceived: 5 << 20, Rule: e.Rule})
		contains(t, e.Rule, "api.example.com")

		equal(t, "a range", get(t, c, "https://api.example.com/", 206, "Range", "bytes=10-19"), string(data[10:20]))
		reply, _ = do(t, c, request(t, "HEAD", "https://api.example.com/", nil))
		equal(t, "the length for HEAD", reply.ContentLength, 5<<20)

		_, body = do(t, c, request(t, "PUT", "https://api.example.com/sum", bytes.NewReader(data), "Expect", "100-continue"))
		equal(t, "the upload's sum", body, sum)
		equal(t, "bytes sent", r.awaitEvent(func(e Event) bool { return e.Path == "/sum" }).BytesSent, 5<<20)
		reply, body = do(t, c, request(t, "PUT", "https://api.example.com/full", bytes.NewReader(data), "Expect", "100-continue"))
		equal(t, "an upload that is turned down", fmt.Sprint(reply.StatusCode, body), "413")

		reply, err := c.Get("https://api.example.com/cut")
		must(t, err)
		defer reply.Body.Close()
		if _, err := io.ReadAll(reply.Body); err == nil {
			t.Error("a reply that broke off looked whole")
		}
		r.wantCode(codeUpstream)
	})
}

func TestTargetsAreForwardedRaw(t *testing.T) {
	r := newRig(t, "allow: [npm.example.com]")
	for _, options := range [][]func(*http.Server){{http1Only}, nil} {
		f := r.origin("npm.example.com", func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Connection", "close") }, options...)
		conn := r.dialTLS("npm.example.com")
		for _, target := range []string{"/@scope%2fname", "/a%2Fb%20c+d?x=%zz;y=1&&", "/a|b{c}%2f", "//a/../b", "/%7e?", "/caf\u00e9"} {
			raw(t, conn, "GET "+target+" HTTP/1.1\nHost: npm.example.com")
			equal(t, "target", f.last().RequestURI, target)
		}
	}
}

func TestHalfCloseIsPassedOn(t *testing.T) {
	r := newRig(t, "allow: [api.example.com, {host: db.example.com, ports: [5432, 5433], protocol: tcp}]")
	data := noise(3 << 20)
	heard := make(chan string, 1)
	f := r.tcpOrigin("db.example.com", 5432, func(c *net.TCPConn) {
		all, _ := io.ReadAll(c)
		_, _ = c.Write(all)
	})
	f.serveTCP(5433, func(c *net.TCPConn) {
		_ = c.CloseWrite()
		all, _ := io.ReadAll(c)
		heard <- string(all)
	})

	conn := r.dial("db.example.com:5432")
	_, err := conn.Write(data)
	must(t, err)
	must(t, conn.CloseWrite())
	back, err := io.ReadAll(conn)
	must(t, err)
	equal(t, "the data came back after the guest's half-close", bytes.Equal(back, data), true)
	e := r.awaitEvent(func(e Event) bool { return e.Kind == KindConnection })
	equal(t, "event", e, Event{Kind: KindConnection, Allowed: true, Host: "db.example.com", Port: 5432, BytesSent: 3 << 20, BytesReceived: 3 << 20, Rule: e.Rule})

	conn = r.dial("db.example.com:5433")
	wantClosed(t, conn)
	fmt.Fprint(conn, "still here")
	conn.Close()
	equal(t, "after the server's half-close", receive(t, heard), "still here")

	halfClosed := make(chan struct{})
	r.origin("api.example.com", func(w http.ResponseWriter, r *http.Request) { <-halfClosed; hello(w, r) })
	conn = r.dial("api.example.com:80")
	fmt.Fprint(conn, "GET / HTTP/1.1\r\nHost: api.example.com\r\n\r\n")
	must(t, conn.CloseWrite())
	close(halfClosed)
	back, err = io.ReadAll(conn)
	must(t, err)
	contains(t, string(back), "hello from api.example.com")
}

func TestServerSpeaksFirstOnATCPRule(t *testing.T) {
	r := newRig(t, "allow: [{host: git.example.com, ports: [22], protocol: tcp}]")
	r.tcpOrigin("git.example.com", 22, func(c *net.TCPConn) {
		fmt.Fprint(c, "SSH-2.0-fixture\r\n")
		_, _ = c.Read(make([]byte, 1))
		_ = c.SetLinger(0)
	})
	conn := r.dial("git.example.com:22")
	expect(t, conn, "SSH-2.0-fixture\r\n")
	fmt.Fprint(conn, "x")
	if _, err := io.ReadAll(conn); err == nil {
		t.Error("the server's reset reached the guest as a clean end")
	}
}

func TestPassthroughShowsTheOriginsCertificate(t *testing.T) {
	r := newRig(t, "allow: [{host: pinned.example.com, tls: passthrough}]")
	r.origin("pinned.example.com", hello)
	equal(t, "body", get(t, r.passthroughClient(), "https://pinned.example.com/", 200), "hello from pinned.example.com")

	// Plain HTTP shows its Host, so that is still checked.
	conn := r.dial("pinned.example.com:80")
	for host, want := range map[string]int{"pinned.example.com": 200, "evil.example.net": 403} {
		status, _ := raw(t, conn, "GET / HTTP/1.1\nHost: "+host)
		equal(t, host, status, want)
	}
}

func TestAliasesAndSeveralAddresses(t *testing.T) {
	nameServer := netip.AddrPortFrom(freshAddress(), 53).String()
	r := newRig(t, "allow: [api.example.com]")
	r.with(func() {
		r.resolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) { return net.Dial("udp", nameServer) }}
	})
	dead, live := freshAddress(), newFixture(t, freshAddress(), hello)
	udp, err := net.ListenPacket("udp", nameServer)
	must(t, err)
	defer udp.Close()
	go dns.ActivateAndServe(nil, udp, dns.HandlerFunc(func(w dns.ResponseWriter, q *dns.Msg) { //nolint:errcheck // it ends with the test
		reply := new(dns.Msg).SetReply(q)
		reply.Authoritative = true
		if q.Question[0].Qtype == dns.TypeA {
			for _, text := range []string{"api.example.com. CNAME edge.example.net.", "edge.example.net. A " + dead.String(), "edge.example.net. A " + live.addr.String()} {
				record, _ := dns.NewRR(text)
				reply.Answer = append(reply.Answer, record)
			}
		}
		_ = w.WriteMsg(reply)
	}))
	get(t, r.client(2), "https://api.example.com/", 200)
	equal(t, "the alias's target", r.query("edge.example.net", dns.TypeA).Rcode, dns.RcodeNameError)
	r.wantReset(live.addr.String()+":443", "")
	live.wantLog("api.example.com/")
}

func TestSilentAddressDoesNotBlockTheNext(t *testing.T) {
	silent, live := freshAddress(), freshAddress()
	conn, addr, err := dialFirst(t.Context(), []netip.Addr{silent, live}, func(ctx context.Context, addr netip.Addr) (net.Conn, error) {
		if addr == silent {
			<-ctx.Done()
			return nil, ctx.Err()
		}
		return new(tls.Conn), nil
	})
	if conn == nil || addr != live || err != nil {
		t.Errorf("got %v from %v, %v", conn, addr, err)
	}
}
