package tools

import (
	"bytes"
	"strings"
	"testing"
	"unicode/utf8"

	v1 "glovebox/proto/glovebox/v1"
)

func TestOutputIsBounded(t *testing.T) {
	var o Output
	piece := bytes.Repeat([]byte("x"), 1<<20)
	for i := range uint64(30) {
		o.Add(&v1.ProcessOutput{Offset: i << 20, Data: piece})
	}
	if kept := o.Bytes(); len(o.tail) > 2*maxKept || len(kept) > 2*maxKept+100 || !bytes.Contains(kept, []byte("[23068672 bytes were not kept]")) {
		t.Errorf("kept %d bytes", len(kept))
	}
}

func TestOutputReportsAGap(t *testing.T) {
	var o Output
	o.Add(&v1.ProcessOutput{Offset: 100, Data: []byte("end")})
	if got := string(o.Bytes()); got != "\n[100 bytes were not kept]\nend" {
		t.Errorf("got %q", got)
	}
}

func FuzzEdit(f *testing.F) {
	f.Add("a\r\nb", `{"command":"insert","path":"f","insert_line":2,"insert_text":"c"}`)
	f.Add("a\xff\n", `{"command":"str_replace","path":"../f","old_str":"a","new_str":"\u0000"}`)
	f.Fuzz(func(t *testing.T, file, input string) {
		c, err := Parse(Editor, input, "/workspace")
		var result Result
		switch {
		case err != nil:
			result = Failure("%v", err)
		case c.Command == "insert":
			_, result = insert(file, c)
		case c.Command == "str_replace":
			_, result = replace(file, c)
		}
		if !utf8.ValidString(result.Output) || strings.Contains(result.Output, "\x00") {
			t.Errorf("got %q", result.Output)
		}
	})
}
