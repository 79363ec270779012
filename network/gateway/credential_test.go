package gateway

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strings"
	"testing"
)

const credentialRules = `allow:
  - {host: api.example.com, paths: ["/v1/**"], credential: {secret: token, prefix: "Bearer "}}
  - {host: api.example.com, paths: ["/public"]}
  - {host: git.example.com, credential: {secret: token, basic_user: git}}
  - {host: unset.example.com, credential: {secret: missing}}
  - other.example.com`

var stars = strings.Repeat("*", len(testSecret))

func TestCredentialGoesOnlyWhereItsRuleSays(t *testing.T) {
	eachVersion(t, func(t *testing.T, major int) {
		r := newRig(t, credentialRules)
		api, git := r.origin("api.example.com", hello), r.origin("git.example.com", hello)
		other, unset := r.origin("other.example.com", hello), r.origin("unset.example.com", hello)
		c := r.client(major)

		get(t, c, "https://api.example.com/v1/me", 200, "Authorization", "Bearer mine", "Authorization", "Bearer too", "Range", "bytes=0-3", "Accept-Encoding", "gzip")
		equal(t, "ours replaces the guest's", fmt.Sprint(api.last().Header["Authorization"]), "[Bearer "+testSecret+"]")
		equal(t, "range and encoding", api.last().Header.Get("Range")+api.last().Header.Get("Accept-Encoding"), "identity")
		get(t, c, "https://git.example.com/", 200)
		user, password, _ := git.last().BasicAuth()
		equal(t, "Basic", user+":"+password, "git:"+testSecret)

		for url, f := range map[string]*fixture{"https://api.example.com/public": api, "http://api.example.com/v1/me": api, "https://other.example.com/v1/me": other} {
			get(t, c, url, 200)
			equal(t, url, f.last().Header.Get("Authorization"), "")
		}
		get(t, c, "https://api.example.com/admin", 403)
		get(t, c, "https://api.example.com/v1/../public", 403)
		equal(t, "requests that arrived", len(api.log()), 3)

		contains(t, get(t, c, "https://unset.example.com/", 403), `"missing"`)
		r.wantCode(codeCredential)
		r.with(func() { r.secret = "two\nlines" })
		get(t, c, "https://git.example.com/", 403)
		unset.wantUntouched()
	})
}

func TestCredentialIsMaskedInReplies(t *testing.T) {
	eachVersion(t, func(t *testing.T, major int) {
		r := newRig(t, credentialRules)
		reflect := func(w http.ResponseWriter, r *http.Request) {
			got := r.Header.Get("Authorization")
			w.Header().Set("X-Echo", got)
			if r.URL.Path == "/v1/length" {
				fmt.Fprint(w, got, " ", url.QueryEscape(testSecret))
				return
			}
			for _, b := range []byte("<" + got + ">") {
				flush(w, string(b))
			}
			w.Header().Set(http.TrailerPrefix+"X-Echo", got)
		}
		r.origin("api.example.com", reflect)
		r.origin("git.example.com", reflect, http1Only)
		c := r.client(major)

		reply, body := do(t, c, request(t, "GET", "https://api.example.com/v1/length", nil))
		equal(t, "body", body, "Bearer "+stars+" "+strings.Repeat("*", len(url.QueryEscape(testSecret))))
		equal(t, "length", reply.ContentLength, int64(len(body)))

		basic := base64.StdEncoding.EncodeToString([]byte("git:" + testSecret))
		bare := strings.TrimRight(basic, "=")
		for url, want := range map[string]string{
			"https://api.example.com/v1/drip": "Bearer " + stars,
			"https://git.example.com/drip":    "Basic " + strings.Repeat("*", len(bare)) + basic[len(bare):],
		} {
			reply, body := do(t, c, request(t, "GET", url, nil))
			equal(t, "header", reply.Header.Get("X-Echo"), want)
			equal(t, "trailer", reply.Trailer.Get("X-Echo"), want)
			// A pause on a loaded machine may let the harmless start through.
			at := strings.Index(want, "*") + harmlessStart
			equal(t, "body", body[1+at:], want[at:]+">")
		}
	})
}

func TestReplyThatCannotBeMaskedIsRefused(t *testing.T) {
	r := newRig(t, credentialRules)
	r.origin("api.example.com", func(w http.ResponseWriter, r *http.Request) {
		got := r.Header.Get("Authorization")
		switch r.URL.Path {
		case "/v1/gzip":
			w.Header().Set("Content-Encoding", "gzip")
			z := gzip.NewWriter(w)
			fmt.Fprint(z, got)
			z.Close()
		case "/v1/part":
			w.WriteHeader(http.StatusPartialContent)
			fmt.Fprint(w, got[:20])
		case "/v1/garbage":
			conn, _, _ := w.(http.Hijacker).Hijack()
			fmt.Fprint(conn, got+"\r\n\r\n")
			conn.Close()
		}
	}, http1Only)
	for path, code := range map[string]string{"gzip": codeUnmaskable, "part": codeUnmaskable, "garbage": codeUpstream} {
		body := get(t, r.client(1), "https://api.example.com/v1/"+path, 502)
		equal(t, path+" names the way out", strings.Contains(body, "`mask: false`"), code == codeUnmaskable)
		if all := fmt.Sprint(body, r.wantCode(code)); strings.Contains(all, testSecret[:8]) {
			t.Errorf("the credential is in %s", all)
		}
	}
}

func TestUnmaskedCredentialLetsDownloadsThrough(t *testing.T) {
	eachVersion(t, func(t *testing.T, major int) {
		r := newRig(t, "allow: [{host: api.example.com, credential: {secret: token, mask: false}}]")
		stored := tarball(t, map[string]string{"file": "text"})
		f := r.origin("api.example.com", func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("X-Echo", r.Header.Get("Authorization"))
			w.Header().Set("Set-Cookie", "login=1")
			if r.URL.Path == "/gzip" {
				w.Header().Set("Content-Encoding", "gzip")
			}
			files(map[string][]byte{"/gzip": stored, "/plain": []byte("0123456789")})(w, r)
		})
		c := r.client(major)
		equal(t, "the range", get(t, c, "https://api.example.com/plain", 206, "Range", "bytes=2-4"), "234")
		reply, body := do(t, c, request(t, "GET", "https://api.example.com/gzip", nil, "Accept-Encoding", "gzip", "Cookie", "mine"))
		equal(t, "the stored object", body, string(stored))
		equal(t, "what the server got", fmt.Sprint(f.last().Header["Authorization"], f.last().Header["Accept-Encoding"], f.last().Header["Cookie"]), "["+testSecret+"] [gzip] []")
		equal(t, "the headers", reply.Header.Get("X-Echo")+reply.Header.Get("Set-Cookie"), stars)
	})
}

func TestMaskingDoesNotStallAStream(t *testing.T) {
	r := newRig(t, credentialRules)
	next := make(chan string)
	defer close(next)
	r.origin("api.example.com", func(w http.ResponseWriter, _ *http.Request) {
		flush(w, "")
		for piece := range next {
			flush(w, piece)
		}
	})
	reply, err := r.client(2).Get("https://api.example.com/v1/events")
	must(t, err)
	defer reply.Body.Close()
	for _, step := range [][2]string{
		{"data: one\n\n", "data: one\n\n"},
		{`{"no":"newline"}`, `{"no":"newline"}`},
		{"ends like it starts: t", "ends like it starts: t"},
		// A long start waits for what follows, however long that takes.
		{" <" + testSecret[:12], " <"},
		{testSecret[12:] + ">", stars + ">"},
	} {
		next <- step[0]
		expect(t, reply.Body, step[1])
	}
}

// masked passes data through a maskWriter in pieces of the sizes that cut gives.
func masked(t testing.TB, m *mask, data []byte, cut func() int) []byte {
	var out bytes.Buffer
	w := m.writer(&out)
	defer w.stop()
	for len(data) > 0 {
		n := min(cut(), len(data))
		_, err := w.Write(data[:n])
		must(t, err)
		data = data[n:]
	}
	must(t, w.finish())
	return out.Bytes()
}

func TestMaskingIgnoresWhereTheStreamIsCut(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	text := func(alphabet string, n int) []byte {
		b := make([]byte, n)
		for i := range b {
			b[i] = alphabet[random.IntN(len(alphabet))]
		}
		return b
	}
	for range 2000 {
		// Under four bytes no start is let go early, so pauses change nothing.
		secret, data := text("ab", 1+random.IntN(3)), text("aaabbb\n", random.IntN(60))
		want := bytes.Clone(data)
		for i := range data {
			if bytes.HasPrefix(data[i:], secret) {
				copy(want[i:], stars[:len(secret)])
			}
		}
		if got := masked(t, newMask(string(secret)), data, func() int { return 1 + random.IntN(5) }); !bytes.Equal(got, want) {
			t.Fatalf("%q in %q: got %q, want %q", secret, data, got, want)
		}
	}
}

type firstWrite chan int

func (f firstWrite) Write(p []byte) (int, error) {
	select {
	case f <- len(p):
	default:
	}
	return len(p), nil
}

func TestPieceSizesDoNotTellARightGuess(t *testing.T) {
	size := func(guess string) int {
		first := make(firstWrite, 1)
		w := newMask(testSecret).writer(first)
		defer w.stop()
		_, err := io.WriteString(w, strings.Repeat(".", 100)+guess)
		must(t, err)
		return receive(t, first)
	}
	equal(t, "the first piece's size", size(testSecret[:9]), size(testSecret[:8]+"!"))
}
