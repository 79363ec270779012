package tools

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	v1 "glovebox/proto/glovebox/v1"
)

const byteOrderMark = "\uFEFF"

// Edit is an editor call that has been worked out, and has changed nothing yet.
// Its digests, stored before Apply, let Settle tell later whether it happened.
type Edit struct {
	// Old and New are digests of the file. New is nil if the call writes nothing.
	Old, New []byte

	path    string
	content []byte
	result  Result
}

// Plan works out an editor call. Its errors, and those of Apply and Settle,
// concern the link to the guest; any other is a result.
func Plan(ctx context.Context, files v1.FileServiceClient, c *Call) (*Edit, error) {
	e := &Edit{path: c.Path}
	var err error
	if c.Command == "view" {
		e.result, err = view(ctx, files, c)
		return e, err
	}
	old, err := readFile(ctx, files, c.Path)
	if err != nil {
		// create needs nothing of the old file, and Old stays nil.
		if e.result, err = refusalResult(ctx, c.Path, err); err != nil || c.Command != "create" {
			return e, err
		}
	} else {
		e.Old = digest(old)
	}
	var text string
	switch c.Command {
	case "create":
		text, e.result = *c.FileText, Result{Output: clean("Wrote " + c.Path + ".")}
	case "str_replace":
		text, e.result = replace(string(old), c)
	case "insert":
		text, e.result = insert(string(old), c)
	}
	if !e.result.Failed {
		e.content = []byte(text)
		e.New = digest(e.content)
	}
	return e, nil
}

// Apply makes the edit.
func (e *Edit) Apply(ctx context.Context, files v1.FileServiceClient) (Result, error) {
	if e.New != nil {
		if err := WriteFile(ctx, files, e.path, e.content); err != nil {
			return refusalResult(ctx, e.path, err)
		}
	}
	return e.result, nil
}

// Settle finishes a call that was planned with these digests, and whose write
// may or may not have arrived. It writes only over the very content that was
// planned on, and only if write is set.
func Settle(ctx context.Context, files v1.FileServiceClient, c *Call, oldDigest, newDigest []byte, write bool) (Result, error) {
	if len(newDigest) > 0 {
		now, err := readFile(ctx, files, c.Path)
		if err == nil && bytes.Equal(digest(now), newDigest) {
			return Result{Output: clean("Wrote " + c.Path + ".")}, nil
		} else if status.Code(err) == codes.Unavailable {
			return Result{}, err
		}
	}
	e, err := Plan(ctx, files, c)
	if err != nil {
		return Result{}, err
	}
	same := bytes.Equal(e.Old, oldDigest) && bytes.Equal(e.New, newDigest)
	if !same || !write && e.New != nil {
		return Failure("the edit was interrupted, and %s does not hold its result. View the file before you try again.", c.Path), nil
	}
	return e.Apply(ctx, files)
}

func digest(data []byte) []byte {
	sum := sha256.Sum256(data)
	return sum[:]
}

// endings gives text the file's line endings, since a view does not show them.
func endings(text, file string) string {
	if crlf := strings.Count(file, "\r\n"); crlf == 0 || 2*crlf <= strings.Count(file, "\n") {
		return text
	}
	return strings.ReplaceAll(strings.ReplaceAll(text, "\r\n", "\n"), "\n", "\r\n")
}

func replace(file string, c *Call) (string, Result) {
	old, replacement := endings(c.OldStr, file), ""
	if !strings.Contains(file, old) {
		old = c.OldStr
	}
	if c.NewStr != nil {
		replacement = endings(*c.NewStr, file)
	}
	at := strings.Index(file, old)
	if at < 0 {
		return "", Failure("old_str does not occur in %s, so nothing was changed. It must match exactly, white space too.", c.Path)
	}
	line := 1 + strings.Count(file[:at], "\n")
	if last := strings.LastIndex(file, old); last != at {
		return "", Failure("old_str occurs more than once in %s, first on line %d and last on line %d, so nothing was changed. Give more of the text around it.",
			c.Path, line, 1+strings.Count(file[:last], "\n"))
	}
	file = file[:at] + replacement + file[at+len(old):]
	return file, edited(c.Path, file, line, line+strings.Count(replacement, "\n"))
}

func insert(file string, c *Call) (string, Result) {
	body, marked := strings.CutPrefix(file, byteOrderMark)
	lines, after := splitLines(body), *c.InsertLine
	if after < 0 || after > len(lines) {
		return "", Failure("insert_line %d is not within %s, which has %d lines.", after, c.Path, len(lines))
	}
	text := *c.InsertText
	if after > 0 && !strings.HasSuffix(lines[after-1], "\n") {
		text = "\n" + text
	} else if !strings.HasSuffix(text, "\n") {
		text += "\n"
	}
	file = strings.Join(slices.Insert(lines, after, endings(text, file)), "")
	if marked {
		file = byteOrderMark + file
	}
	return file, edited(c.Path, file, after+1, after+strings.Count(text, "\n"))
}

func edited(path, file string, first, last int) Result {
	const around = 3
	lines := splitLines(file)
	return Result{Output: clean(fmt.Sprintf("Edited %s.\n%s", path, numbered(lines, max(first-around, 1), min(last+around, len(lines)))))}
}
