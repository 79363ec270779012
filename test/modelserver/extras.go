package modelserver

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"image"
	_ "image/gif" // for DecodeConfig, as are the next two
	_ "image/jpeg"
	"image/png"
	"net/http"
	"regexp"
	"slices"
	"strings"
)

// Tool is one that a request declared.
type Tool struct {
	Name, Description string
	Schema            map[string]any
}

var toolName = regexp.MustCompile(`^[a-zA-Z0-9_-]{1,64}$`)

func (r *Request) addTool(tool Tool) error {
	switch {
	case !toolName.MatchString(tool.Name) || slices.ContainsFunc(r.Tools, func(other Tool) bool { return other.Name == tool.Name }):
		return fmt.Errorf("tools[%d]: the name %q is not valid, or not unique", len(r.Tools), tool.Name)
	case tool.Schema["type"] != "object" || len(r.Tools) == 128:
		return fmt.Errorf("tools[%d]: its arguments must be an object, and there are at most 128", len(r.Tools))
	}
	r.Tools = append(r.Tools, tool)
	return nil
}

// addPictures takes a list of parts, of which those of one type are the format's pictures.
func (r *Request) addPictures(parts content, kind, textKind string) error {
	for _, part := range parts {
		if part.Type == textKind {
			continue
		} else if part.Type != kind {
			return fmt.Errorf("a part of the type %q cannot stand here", part.Type)
		}
		address, _ := part.ImageURL.(string)
		if nested, ok := part.ImageURL.(object); ok && kind == "image_url" {
			address, _ = nested["url"].(string)
		} else if part.Source != nil && kind == "image" {
			address = "data:" + part.Source.MediaType + ";" + part.Source.Type + "," + part.Source.Data
		}
		mediaType, encoded, _ := strings.Cut(strings.TrimPrefix(address, "data:"), ";base64,")
		data, err := base64.StdEncoding.DecodeString(encoded)
		if err != nil || mediaType != http.DetectContentType(data) || len(encoded) > 5<<20 || len(r.Pictures) == 100 {
			return fmt.Errorf("picture %d must be up to 5 MiB of base64, with its true media type", len(r.Pictures))
		}
		if strings.Contains(r.Model, "deepseek") || strings.Contains(r.Model, "text-only") {
			return unsupported{"messages", "This model does not support image input."}
		} else if _, _, err := image.DecodeConfig(bytes.NewReader(data)); err != nil {
			return unsupported{"messages", "Could not process image"}
		}
		r.Pictures = append(r.Pictures, data)
	}
	return nil
}

// Picture returns a PNG, which differs for each width.
func Picture(width int) []byte {
	var encoded bytes.Buffer
	if err := png.Encode(&encoded, image.NewGray(image.Rect(0, 0, width, 1))); err != nil {
		panic(err)
	}
	return encoded.Bytes()
}

// WantsSummary reports whether the client asks for a summary of the conversation.
func (r Request) WantsSummary() bool {
	return len(r.Texts) > 0 && strings.Contains(r.Texts[len(r.Texts)-1], "about to be replaced by a summary")
}

// Summarizing writes each summary that is asked for, and leaves the rest to script.
func Summarizing(script Script) Script {
	return func(r Request) Reply {
		if r.WantsSummary() {
			return Reply{Text: "A summary."}
		}
		return script(r)
	}
}
