package workspace

import (
	"crypto/sha256"
	_ "embed"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"glovebox/internal/gitpath"
)

// filterScript is the guest's filter. Without one, git there takes each filtered
// file for modified, and a stash or a reset replaces it with its stored form.
//
//go:embed filter.sh
var filterScript string

const (
	lfsDriver      = "lfs"
	lfsPointerHead = "version https://git-lfs.github.com/spec/v1\n"
)

var (
	filterSetting = regexp.MustCompile(`^filter\.([\w.-]+)\.(clean|process)$`)
	// indexEntry matches one entry of `git ls-files --stage --debug -z`.
	indexEntry = regexp.MustCompile(`(?m)^100\d+ (\w+) 0\t([^\x00]+)\x00.*\n *mtime: (\d+):(\d+)\n.*\n.*\n *size: (\d+)`)
	globEscape = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, ` `, `\ `)
)

// A filteredFile is a tracked file that passes through one of the host's filters.
type filteredFile struct {
	// gitDir is its repository's in the archive, and hostGitDir where that is copied from.
	gitDir, hostGitDir string
	driver, blob       string
	// modified and size are the file's when it was last the same as blob.
	modified time.Time
	size     uint32
}

// filters adds the script and notes the files of r that need it. The archive's
// repository is a copy of from. It returns the settings for the guest.
func (p *packer) filters(r, from *repository, to string) (config string, err error) {
	drivers := map[string]bool{}
	for _, s := range r.settings {
		if found := filterSetting.FindStringSubmatch(s.key); found != nil && s.value != "" {
			drivers[found[1]] = true
		}
	}
	if len(drivers) == 0 {
		return "", nil
	}
	index, err := r.output(p.ctx, "", "ls-files", "--stage", "--debug", "-z")
	if err != nil {
		return "", err
	}
	entries := map[string][]string{}
	for _, entry := range indexEntry.FindAllStringSubmatch(index, -1) {
		entries[entry[2]] = entry
	}
	attributes, err := r.output(p.ctx, strings.Join(slices.Sorted(maps.Keys(entries)), "\x00"), "check-attr", "--stdin", "-z", "filter")
	if err != nil {
		return "", err
	}
	var lines strings.Builder
	for answer := range slices.Chunk(strings.Split(attributes, "\x00"), 3) {
		entry := entries[answer[0]]
		if len(answer) < 3 || entry == nil || !drivers[answer[2]] {
			continue
		}
		number := func(i int) int64 { n, _ := strconv.ParseInt(entry[i], 10, 64); return n }
		p.filtered[path.Join(r.at, answer[0])] = filteredFile{
			gitDir: to, hostGitDir: from.commonDir, driver: answer[2], blob: entry[1], modified: time.Unix(number(3), number(4)), size: uint32(number(5)),
		}
		fmt.Fprintf(&lines, "%s filter=%s\n", gitpath.Quote("/"+globEscape.Replace(answer[0])), answer[2])
	}
	if lines.Len() == 0 {
		return "", nil
	}
	// A subdirectory leaves behind the .gitattributes above it.
	if from != r {
		if err := p.addText(to+"/info/attributes", lines.String()); err != nil {
			return "", err
		}
	}
	for _, driver := range slices.Sorted(maps.Keys(drivers)) {
		kind := "other"
		if driver == lfsDriver {
			kind = lfsDriver
		}
		const script = `sh \"$(git rev-parse --git-common-dir)/glovebox/filter\"`
		config += fmt.Sprintf("[filter %q]\n\tclean = %s clean %s\n\tsmudge = %[2]s smudge %[3]s\n", driver, script, kind)
	}
	return config, p.addText(to+"/glovebox/filter", filterScript)
}

// addFilterRecords adds what the script needs for a file that has just gone in.
func (p *packer) addFilterRecords(f *os.File, info os.FileInfo, as filteredFile) error {
	sum := sha256.New()
	if _, err := io.Copy(sum, io.NewSectionReader(f, 0, info.Size())); err != nil {
		return err
	}
	digest := fmt.Sprintf("%x", sum.Sum(nil))
	if as.driver == lfsDriver {
		head := make([]byte, len(lfsPointerHead))
		_, _ = f.ReadAt(head, 0)
		object := path.Join("lfs/objects", digest[:2], digest[2:4], digest)
		if stored, err := os.Lstat(filepath.Join(as.hostGitDir, object)); err == nil && stored.Mode().IsRegular() || string(head) == lfsPointerHead {
			return nil
		}
		return p.addFile(as.gitDir+"/"+object, f, info)
	}
	// Only the filter could tell whether a file that was touched since is still the same.
	if modified := info.ModTime(); uint32(info.Size()) != as.size || !modified.Equal(as.modified) && !modified.Truncate(time.Second).Equal(as.modified) {
		return nil
	}
	if err := p.addText(as.gitDir+"/glovebox/blobs/"+digest, as.blob+"\n"); err != nil {
		return err
	}
	return p.addFile(as.gitDir+"/glovebox/contents/"+as.blob, f, info)
}
