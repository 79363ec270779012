package text

import (
	"math/rand/v2"
	"testing"
	"unicode/utf8"
)

func TestDecode(t *testing.T) {
	for file, want := range map[string]string{
		"":                      "",
		"é\r\n":                 "é\r\n",
		"\xef\xbb\xbfé":         "é",
		"\xff\xfea\x00\xe9\x00": "aé",
		"\xfe\xff\x00a\x00\xe9": "aé",
		"caf\xe9":               "caf\xe9",
	} {
		if got := string(Decode([]byte(file))); got != want {
			t.Errorf("%q gave %q, want %q", file, got, want)
		}
	}
}

func TestClip(t *testing.T) {
	for s, want := range map[string]string{"abcdef": "abcdef", "abcdefg": "abc…", "abéééé": "ab…", "a\xffb": "a\uFFFDb"} {
		if got := Clip(s, 6); got != want {
			t.Errorf("%q gave %q, want %q", s, got, want)
		}
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		s := ""
		for range random.IntN(8) {
			s += []string{"a", "é", "😀", "\xff", "\xe2\x82"}[random.IntN(5)]
		}
		limit := random.IntN(16)
		if got := Clip(s, limit); len(got) > limit || !utf8.ValidString(got) {
			t.Fatalf("%q within %d gave %q", s, limit, got)
		}
	}
}
