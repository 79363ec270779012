package e2b

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"glovebox/daemon/front/stall"
	"glovebox/daemon/front/tenants"
	"glovebox/internal/units"
)

// maxBody is for a REST request.
const maxBody = 1 << 20

// asked is an option that is only ever refused. It is true unless the client
// sent null, false or something empty.
type asked bool

func (a *asked) UnmarshalJSON(data []byte) error {
	var compact bytes.Buffer
	err := json.Compact(&compact, data)
	*a = asked(!slices.Contains([]string{"null", "false", `""`, "[]", "{}"}, compact.String()))
	return err
}

func (a asked) refuse(option, instead string) error {
	if a {
		return unsupported(option, instead)
	}
	return nil
}

// decode refuses a field that it does not know, since a newer SDK's option must
// not go unheeded. No text at all is an empty object.
func decode(data []byte, into any) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(into)
	var mismatch *json.UnmarshalTypeError
	switch {
	case errors.Is(err, io.EOF):
		return nil
	case errors.As(err, &mismatch):
		return invalid("%.100s cannot be the JSON value %.40s", cmp.Or(mismatch.Field, "the body"), mismatch.Value)
	case err != nil:
		if name, unknown := strings.CutPrefix(err.Error(), "json: unknown field "); unknown {
			return invalid("the option %.100s is not supported by Glovebox", name)
		}
		return invalid("the body is not valid JSON: %.200v", err)
	case len(bytes.TrimSpace(data[decoder.InputOffset():])) > 0:
		return invalid("the body goes on after its JSON value")
	}
	return nil
}

func readBody(w http.ResponseWriter, r *http.Request, into any) error {
	data, err := io.ReadAll(http.MaxBytesReader(w, stall.Body(w, r.Body), maxBody))
	if err != nil {
		return bodyError(err)
	}
	return decode(data, into)
}

// bodyError is for a failure to read what the client sent.
func bodyError(err error) error {
	var tooLarge *http.MaxBytesError
	if errors.As(err, &tooLarge) {
		return &problem{http.StatusRequestEntityTooLarge, "the body is larger than " + units.Bytes(tooLarge.Limit)}
	}
	if errors.Is(err, tenants.ErrFull) {
		return &problem{http.StatusTooManyRequests, tenants.ErrFull.Error()}
	}
	return invalid("read the body: %.200v", err)
}

// readQuery refuses a parameter that is not one of known.
func readQuery(r *http.Request, known ...string) (url.Values, error) {
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return nil, invalid("the query is malformed: %.200v", err)
	}
	for _, name := range slices.Sorted(maps.Keys(query)) {
		if !slices.Contains(known, name) {
			return nil, invalid("the query parameter %.100q is not supported by Glovebox", name)
		}
		if err := checkText(name, query[name]...); err != nil {
			return nil, err
		}
	}
	return query, nil
}

// checkText is for what did not come as JSON, and goes into a protobuf string.
func checkText(what string, values ...string) error {
	if slices.ContainsFunc(values, func(v string) bool { return strings.ToValidUTF8(v, "") != v }) {
		return invalid("%s is not valid UTF-8", what)
	}
	return nil
}

// reply returns nil, since a client that has gone cannot be told so.
func reply(w http.ResponseWriter, code int, body any) error {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(body)
	return nil
}

func noContent(w http.ResponseWriter) error {
	w.WriteHeader(http.StatusNoContent)
	return nil
}
