// Package picture checks the pictures that a model is given. Nothing here decodes one.
package picture

import (
	"errors"
	"fmt"
	"net/http"
	"slices"

	v1 "glovebox/proto/glovebox/v1"
)

// These bound one message or result, which must fit in an event.
const (
	MaxCount = 8
	MaxBytes = 3 << 20
)

// Type returns the media type of data, or nothing if no provider takes it as a picture.
func Type(data []byte) string {
	if kind := http.DetectContentType(data); slices.Contains([]string{"image/png", "image/jpeg", "image/gif", "image/webp"}, kind) {
		return kind
	}
	return ""
}

// Bytes is the size of some pictures.
func Bytes(pictures []*v1.Picture) (size int) {
	for _, p := range pictures {
		size += len(p.GetData())
	}
	return size
}

// Check returns pictures with their types, if they can go beside a text.
func Check(text string, pictures []*v1.Picture) (typed []*v1.Picture, _ error) {
	if len(pictures) > MaxCount || len(text)+Bytes(pictures) > MaxBytes {
		return nil, fmt.Errorf("at most %d pictures and %d MiB go together: make them smaller, or fewer", MaxCount, MaxBytes>>20)
	}
	for _, p := range pictures {
		kind := Type(p.GetData())
		if kind == "" {
			return nil, errors.New("a picture must be a PNG, JPEG, GIF or WebP")
		}
		typed = append(typed, &v1.Picture{Data: p.GetData(), MediaType: kind})
	}
	return typed, nil
}
