// Package input reads what a command is given: sizes, times, pairs, and text from
// arguments, files and standard input.
package input

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"glovebox/internal/text"
	"glovebox/internal/units"
	"glovebox/internal/workspace"
	"glovebox/network/policy"
)

// maxText is above the limit of every file that a flag names, even in UTF-16.
const maxText = 8 << 20

// Open opens a file that a command names. Under sudo it takes the
// invoking user's rights, so that no error can quote a file of root's.
func Open(name string) (*os.File, error) {
	user, err := workspace.InvokingUser()
	if err != nil {
		return nil, err
	}
	return user.Open(name)
}

// File reads the text file that a flag names.
func File(flag, name string) (string, error) { return readFile(flag, name, Text) }

func readFile(flag, name string, read func(io.Reader, units.Size) (string, error)) (string, error) {
	f, err := Open(name)
	if err != nil {
		return "", fmt.Errorf("%s: %w; name a file that you can read", flag, err)
	}
	defer f.Close()
	content, err := read(f, maxText)
	if err != nil {
		return "", fmt.Errorf("%s %s: %w", flag, name, err)
	}
	return content, nil
}

// Policy reads and checks the policy file that a flag names. Only the empty name
// gives the empty text, which to the API means that there is no policy.
func Policy(flag, name string) (string, error) {
	if name == "" {
		return "", nil
	}
	document, err := readFile(flag, name, decode)
	if err != nil {
		return "", err
	}
	if strings.TrimSpace(document) == "" {
		return "version: 1\n", nil
	}
	_, err = policy.Parse(name, []byte(document)) // here, an error can name the file
	// The API carries only UTF-8, and Parse takes other bytes only in a comment.
	return strings.ToValidUTF8(document, "\uFFFD"), err
}

// Argument is an argument, or standard input for "-".
func Argument(ctx context.Context, what, argument string) (string, error) {
	content, err := MaybeEmpty(ctx, what, argument)
	if err == nil && strings.TrimSpace(content) == "" {
		return "", fmt.Errorf("the %s is empty: give it as one quoted argument, or as - and on standard input", what)
	}
	return content, err
}

// MaybeEmpty is an Argument that need have no text.
func MaybeEmpty(ctx context.Context, what, argument string) (string, error) {
	var from io.Reader = strings.NewReader(argument)
	if argument == "-" {
		from = os.Stdin
	}
	content, err := Text(from, maxText)
	if err != nil {
		return "", fmt.Errorf("read the %s: %w", what, err)
	}
	return content, ctx.Err()
}

// Text reads a text file of at most limit bytes.
func Text(r io.Reader, limit units.Size) (string, error) {
	content, err := decode(r, limit)
	if !utf8.ValidString(content) {
		return "", errors.New("it is not UTF-8 text: save it as UTF-8")
	}
	return content, err
}

func decode(r io.Reader, limit units.Size) (string, error) {
	data, err := io.ReadAll(io.LimitReader(r, int64(limit)+1))
	if err != nil {
		return "", err
	}
	if len(data) > int(limit) {
		return "", fmt.Errorf("it is larger than %s: shorten it", limit.Exact())
	}
	return string(text.Decode(data)), nil
}

// Pairs reads a repeated flag's NAME=VALUE pairs.
func Pairs(flag string, pairs []string) (map[string]string, error) {
	values := map[string]string{}
	for _, pair := range pairs {
		key, value, ok := strings.Cut(pair, "=")
		if !ok || key == "" || !utf8.ValidString(pair) {
			return nil, fmt.Errorf("%s %q is not NAME=VALUE in UTF-8: write it like %s COLOR=blue", flag, key, flag)
		}
		values[key] = value
	}
	return values, nil
}
