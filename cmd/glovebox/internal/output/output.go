// Package output prints notes, tables and JSON, in which untrusted text is inert.
package output

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"glovebox/internal/terminal"
	"glovebox/internal/termsafe"
)

// MaxListed is how many items of a list a person is shown.
const MaxListed = 20

// Notef tells the person something, in one line on standard error.
func Notef(format string, args ...any) {
	fmt.Fprintln(os.Stderr, "glovebox:", termsafe.Line(fmt.Sprintf(format, args...)))
}

// MessageJSON encodes m with the field names of its .proto file.
func MessageJSON(m proto.Message) json.RawMessage {
	// A Message that came over the wire has valid text, so this cannot fail.
	text, _ := protojson.MarshalOptions{UseProtoNames: true, EmitDefaultValues: true}.Marshal(m)
	return text
}

// Message prints m as one line of JSON.
func Message(w io.Writer, m proto.Message) error { return JSON(w, MessageJSON(m)) }

// JSON prints one line, and escapes what JSON allows but a terminal would act on.
func JSON(w io.Writer, value any) error {
	var text, line bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	for _, r := range text.String() {
		if r >= 0x7f && termsafe.Text(string(r)) != string(r) {
			fmt.Fprintf(&line, `\u%04x`, r)
		} else {
			line.WriteRune(r)
		}
	}
	_, err := w.Write(line.Bytes())
	return err
}

// WriterFunc is a function as an io.Writer.
type WriterFunc func([]byte) (int, error)

func (f WriterFunc) Write(p []byte) (int, error) { return f(p) }

// Document prints text of several lines.
func Document(w io.Writer, text string) error {
	_, err := fmt.Fprintln(w, termsafe.Text(strings.TrimRight(strings.ReplaceAll(text, "\r\n", "\n"), "\n")))
	return err
}

// Table prints rows in aligned columns.
func Table(w io.Writer, rows [][]any) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = termsafe.Line(fmt.Sprint(cell))
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	return table.Flush()
}

// Stdout is standard output for a guest's bytes, which a terminal gets only as text.
func Stdout() (w io.Writer, flush func()) {
	if !terminal.Is(os.Stdout) {
		return os.Stdout, func() {}
	}
	inert := &terminal.Inert{W: os.Stdout}
	return inert, inert.Flush
}
