package gateway

import (
	"cmp"
	"encoding/base64"
	"net/http"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// unmaskingHeaders ask for a reply in which a value could not be found: cut
// into ranges, or compressed.
var unmaskingHeaders = []string{"Range", "If-Range", "Request-Range", "Accept-Encoding", "Grpc-Accept-Encoding", "Sec-Websocket-Extensions"}

// loginHeaders are where servers commonly look for a credential. One that takes
// several could prefer the guest's to ours, and act in the account of whoever
// gave the guest its own.
var loginHeaders = []string{"Authorization", "Cookie", "X-Api-Key", "Api-Key", "X-Goog-Api-Key", "X-Auth-Token", "Private-Token", "Job-Token", "Deploy-Token", "X-Jfrog-Art-Api"}

// inject puts the rule's credential into out, in place of the guest's own. Over
// plain HTTP the request goes with neither.
func (x *exchange) inject(out *http.Request) *refusal {
	cred := x.terms.Credential
	if cred == nil {
		return nil
	}
	for _, fields := range []http.Header{out.Header, out.Trailer} {
		dropHeaders(fields, loginHeaders)
		dropHeaders(fields, []string{dashed(cred.Header)})
	}
	if !x.conn.secure {
		return nil
	}
	secret, err := x.conn.gateway.engine.Secret(x.ctx, x.conn.name, x.conn.port, *cred)
	if err != nil {
		return x.noCredential("could not be read on the host; check that it is set")
	}
	if secret == "" || !httpguts.ValidHeaderFieldValue(secret) {
		return x.noCredential("is empty, or holds a line break or a control character; set it again")
	}

	value := cred.Prefix + secret
	x.mask = newMask(secret)
	if cred.BasicUser != "" {
		encoded := base64.StdEncoding.EncodeToString([]byte(cred.BasicUser + ":" + secret))
		value = "Basic " + encoded
		x.mask.add(strings.TrimRight(encoded, "="))
	}
	if x.maskBody = !cred.Unmasked; x.maskBody {
		dropHeaders(out.Header, unmaskingHeaders)
		out.Header.Set("Accept-Encoding", "identity")
	}
	out.Header.Set(cred.Header, value)
	return nil
}

func (x *exchange) noCredential(problem string) *refusal {
	c := x.terms.Credential
	why := refuse(codeCredential, "the credential %q for %s %s", cmp.Or(c.Secret, c.Env, c.File), x.conn.name, problem)
	why.rule = x.rule
	return why
}

const unmaskFix = "add `mask: false` to the rule's credential if the server never sends it back"

// maskable refuses a reply in which the credential could pass unseen.
func maskable(reply *http.Response) *refusal {
	if reply.StatusCode == http.StatusPartialContent {
		return fail(codeUnmaskable, "the server sent part of a reply, in which a credential cannot be masked; ask for the whole, or %s", unmaskFix)
	}
	bodiless := reply.ContentLength == 0 || reply.Request.Method == http.MethodHead
	if bodiless && reply.StatusCode != http.StatusSwitchingProtocols {
		return nil
	}
	for _, name := range []string{"Content-Encoding", "Grpc-Encoding", "Connect-Content-Encoding", "Sec-Websocket-Extensions"} {
		for _, coding := range reply.Header[name] {
			if coding != "" && !strings.EqualFold(coding, "identity") {
				return fail(codeUnmaskable, "the server sent an encoded reply (%s) though asked not to, and a credential cannot be masked in one; use a rule without a credential for this path, or %s", name, unmaskFix)
			}
		}
	}
	return nil
}
