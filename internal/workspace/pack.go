package workspace

import (
	"archive/tar"
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"syscall"

	"glovebox/internal/gitpath"
	"glovebox/proto/filetar"
)

// packer writes one archive.
type packer struct {
	*Source
	ctx context.Context
	tar *filetar.Writer
	// held are ignored directories, which go in only if something below them does.
	held []*tar.Header
	// firstNames holds the name that each file with several has gone in under.
	firstNames map[inode]string
	filtered   map[string]filteredFile
}

type inode struct{ device, number uint64 }

// A scope is what holds for the entries of one directory.
type scope struct {
	repository        *repository
	ignored, included bool
}

// Pack writes the directory to w as a tar archive. Call it once.
func (s *Source) Pack(ctx context.Context, w io.Writer) error {
	buffered := bufio.NewWriterSize(w, 256<<10)
	p := &packer{Source: s, ctx: ctx, tar: filetar.NewWriter(buffered), firstNames: map[inode]string{}, filtered: map[string]filteredFile{}}
	if s.dir != "" {
		if err := s.user.Do(p.top); err != nil {
			return err
		}
	}
	if err := p.tar.Close(); err != nil {
		return err
	}
	return buffered.Flush()
}

func (p *packer) top() error {
	root, err := os.OpenRoot(p.dir)
	if err != nil {
		return err
	}
	defer root.Close()
	var in scope
	if !p.options.Verbatim {
		if in.repository, err = p.topRepository(p.ctx); err != nil {
			return err
		}
		if err := p.repository(in.repository); err != nil {
			return err
		}
	}
	return p.entries(root, ".", in)
}

func (p *packer) entries(root *os.Root, dir string, in scope) error {
	f, err := root.Open(".")
	if err != nil {
		return err
	}
	names, err := f.Readdirnames(-1)
	f.Close()
	if err != nil {
		return err
	}
	slices.Sort(names)
	if !p.options.Verbatim && dir != "." && slices.Contains(names, ".git") {
		if in.repository, err = p.openRepository(p.ctx, filepath.Join(p.dir, dir), dir); err != nil {
			return err
		}
		if !in.ignored {
			if err := p.repository(in.repository); err != nil {
				return err
			}
		}
	}
	for _, base := range names {
		if err := p.ctx.Err(); err != nil {
			return err
		}
		if base == ".git" && !p.options.Verbatim {
			continue
		}
		name := path.Join(dir, base)
		if !p.options.Verbatim && isBareSecret(root, names, base) {
			p.leaveOut(name, "credentials in a bare repository")
			continue
		}
		err := p.entry(root, name, in)
		var pathErr *fs.PathError
		switch {
		case err == nil:
		case errors.As(err, &pathErr) && errors.Is(pathErr, fs.ErrNotExist):
		case errors.As(err, &pathErr) && errors.Is(pathErr, fs.ErrPermission):
			p.LeftOut = append(p.LeftOut, Omission{Path: name, Reason: "you cannot read it", Lost: true})
		default:
			return err
		}
	}
	return nil
}

func (p *packer) entry(root *os.Root, name string, in scope) error {
	base := path.Base(name)
	info, err := root.Lstat(base)
	if err != nil {
		return err
	}
	if p.exclude.Match(name, info.IsDir()) {
		p.leaveOut(name, ReasonExcluded)
		return nil
	}
	wasIgnored := in.ignored
	in.included = p.include.Match(name, info.IsDir()) || in.included
	in.ignored = !in.included && (in.ignored || in.repository != nil && in.repository.ignored[name])
	if in.ignored && !wasIgnored {
		p.leaveOut(name, ReasonIgnored)
	}
	switch {
	case in.ignored && (!info.IsDir() || !p.include.ReachInto(name)):
		return nil
	case info.IsDir():
		below, err := root.OpenRoot(base)
		if err != nil {
			return err
		}
		defer below.Close()
		depth := len(p.held)
		p.held = append(p.held, header(name+"/", tar.TypeDir, info))
		defer func() { p.held = p.held[:min(depth, len(p.held))] }()
		if !in.ignored {
			if err := p.release(); err != nil {
				return err
			}
		}
		return p.entries(below, name, in)
	case info.Mode()&fs.ModeSymlink != 0:
		h := header(name, tar.TypeSymlink, info)
		if h.Linkname, err = root.Readlink(base); err != nil {
			return err
		}
		return p.add(h, nil)
	case info.Mode().IsRegular():
		return p.copy(root, base, name)
	}
	p.leaveOut(name, "not a file, directory or link")
	return nil
}

func header(name string, kind byte, info fs.FileInfo) *tar.Header {
	return &tar.Header{Name: name, Typeflag: kind, Mode: int64(info.Mode().Perm()), ModTime: info.ModTime(), Format: tar.FormatPAX}
}

func (p *packer) release() error {
	for _, h := range p.held {
		if err := p.tar.WriteHeader(h); err != nil {
			return err
		}
	}
	p.held = p.held[:0]
	return nil
}

// copy adds the regular file from, of root, under a name.
func (p *packer) copy(root *os.Root, from, name string) error {
	f, err := root.OpenFile(from, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	if _, inGit := gitpath.InGit(name); !inGit && gitpath.MayBeObeyed(name) {
		p.ownSettings[name] = fingerprint(root, from)
	}
	st := info.Sys().(*syscall.Stat_t)
	id := inode{st.Dev, st.Ino}
	if first, ok := p.firstNames[id]; ok {
		h := header(name, tar.TypeLink, info)
		h.Linkname = first
		err = p.add(h, nil)
	} else if err = p.addFile(name, f, info); err == nil && st.Nlink > 1 {
		p.firstNames[id] = name
	}
	if as, ok := p.filtered[name]; ok && err == nil {
		return p.addFilterRecords(f, info, as)
	}
	return err
}

func (p *packer) addFile(name string, f *os.File, info fs.FileInfo) error {
	h := header(name, tar.TypeReg, info)
	h.Size = info.Size()
	err := p.add(h, f)
	if errors.Is(err, filetar.ErrShrank) {
		return fmt.Errorf("%s shrank while it was copied: try again, or leave it out with --exclude", name)
	}
	return err
}

// add writes and counts an entry. Its contents are f's, or else for the caller to write.
func (p *packer) add(h *tar.Header, f *os.File) error {
	if err := p.release(); err != nil {
		return err
	}
	if _, inGit := gitpath.InGit(h.Name); !inGit {
		p.Files++
	}
	p.Bytes += h.Size
	if f == nil {
		return p.tar.WriteHeader(h)
	}
	return p.tar.WriteFile(h, f)
}
