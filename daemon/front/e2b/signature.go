package e2b

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	frontv1 "glovebox/proto/glovebox/front/v1"
)

var (
	errSignature = status.Error(codes.Unauthenticated, "the signature is not valid for this request and a running sandbox")
	errExpired   = status.Error(codes.Unauthenticated, "signature is already expired")
)

// parseSignature reads what a signed URL claims: "v1_" and the SHA-256, in base64,
// of PATH:OPERATION:USER:TOKEN, with :EXPIRY at the end if it has one.
func parseSignature(r *http.Request, now time.Time) (*frontv1.FindSignerRequest, error) {
	query := r.URL.Query()
	// A "+" that was not escaped arrives as a space.
	encoded, known := strings.CutPrefix(strings.ReplaceAll(query.Get("signature"), " ", "+"), "v1_")
	digest, err := base64.RawStdEncoding.DecodeString(encoded)
	// With a colon in the user, one signed text could stand for two requests.
	if !known || err != nil || len(digest) != sha256.Size || strings.Contains(query.Get("username"), ":") {
		return nil, errSignature
	}
	s := &frontv1.FindSignerRequest{Digest: digest}
	if query.Has("signature_expiration") {
		expiry, err := strconv.ParseInt(query.Get("signature_expiration"), 10, 64)
		if err != nil {
			return nil, errSignature
		}
		if expiry < now.Unix() {
			return nil, errExpired
		}
		s.After = fmt.Append(nil, ":", expiry)
	}
	operation := "read"
	if r.Method == http.MethodPost {
		operation = "write"
	}
	s.Before = []byte(query.Get("path") + ":" + operation + ":" + query.Get("username") + ":")
	return s, nil
}
