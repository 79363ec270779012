package tools

import (
	"bytes"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	"glovebox/daemon/brain/picture"
	v1 "glovebox/proto/glovebox/v1"
)

func view(ctx context.Context, files v1.FileServiceClient, c *Call) (Result, error) {
	stat, err := files.StatFile(ctx, &v1.StatFileRequest{Path: c.Path, FollowLinks: true})
	switch {
	case err != nil:
		return refusalResult(ctx, c.Path, err)
	case stat.GetInfo().GetType() == v1.FileType_FILE_TYPE_DIRECTORY:
		return list(ctx, files, c.Path)
	}
	data, err := readFile(ctx, files, c.Path)
	if err != nil {
		return refusalResult(ctx, c.Path, err)
	}
	if kind := picture.Type(data); kind != "" && !utf8.Valid(data) {
		result := Said(fmt.Sprintf("%s is a picture (%s, %d bytes).", c.Path, kind, len(data)), false)
		result.Show(data)
		return result, nil
	} else if bytes.IndexByte(data[:min(len(data), 8000)], 0) >= 0 {
		return Failure("%s is a binary file of %d bytes; use bash to inspect it.", c.Path, len(data)), nil
	}
	lines := splitLines(string(data))
	if len(lines) == 0 {
		return Result{Output: "[The file is empty.]"}, nil
	}
	first, last := 1, len(lines)
	if len(c.ViewRange) == 2 {
		if first = c.ViewRange[0]; c.ViewRange[1] != -1 {
			last = min(c.ViewRange[1], last)
		}
		if first < 1 || first > last {
			return Failure("view_range %v is not within the file, which has %d lines.", c.ViewRange, len(lines)), nil
		}
	}
	return Result{Output: numbered(lines, first, last)}, nil
}

// splitLines keeps each line's ending.
func splitLines(text string) []string { return slices.Collect(strings.Lines(text)) }

// numbered shows lines first to last, counted from one, as far as they fit.
func numbered(lines []string, first, last int) string {
	const maxLine = 2000
	var out strings.Builder
	for n := first; n <= last; n++ {
		if out.Len() > 2*maxResult {
			fmt.Fprintf(&out, "[Cut here. The file has %d lines; go on with view_range [%d, %d].]\n", len(lines), n, last)
			break
		}
		line := strings.TrimRight(lines[n-1], "\r\n")
		if n == 1 {
			line = strings.TrimPrefix(line, byteOrderMark)
		}
		if len(line) > maxLine {
			line = fmt.Sprintf("%s[%d more bytes]", line[:maxLine], len(line)-maxLine)
		}
		fmt.Fprintf(&out, "%6d\t%s\n", n, line)
	}
	return clean(out.String())
}

// list shows two levels of a directory. It names hidden directories without opening
// them, and gives the first level priority when the rest does not fit.
func list(ctx context.Context, files v1.FileServiceClient, dir string) (Result, error) {
	const maxFolders = 50
	var names []string
	size, cut := 0, false
	read := func(dir string) (folders []string, err error) {
		page, err := files.ListFiles(ctx, &v1.ListFilesRequest{Path: dir, PageSize: 500})
		cut = cut || page.GetNextPageToken() != ""
		for _, file := range page.GetFiles() {
			base := path.Base(file.GetPath())
			name := path.Join(dir, base)
			if size += len(name) + 2; size > maxResult {
				cut = true
				break
			}
			if file.GetType() == v1.FileType_FILE_TYPE_DIRECTORY {
				if !strings.HasPrefix(base, ".") && base != "node_modules" {
					folders = append(folders, name)
				}
				name += "/"
			}
			names = append(names, name)
		}
		return folders, err
	}
	folders, err := read(dir)
	if err != nil {
		return refusalResult(ctx, dir, err)
	}
	for i, folder := range folders {
		if i == maxFolders || size > maxResult {
			cut = true
			break
		}
		if _, err := read(folder); err != nil {
			// A directory that cannot be read is listed without its contents.
			if _, err := refusalResult(ctx, folder, err); err != nil {
				return Result{}, err
			}
		}
	}
	slices.Sort(names)
	result := Result{Output: clean(strings.Join(names, "\n"))}
	if cut {
		result.Note("The list is cut. View a directory below this one, or use bash.")
	} else if len(names) == 0 {
		result.Note("The directory is empty.")
	}
	return result, nil
}
