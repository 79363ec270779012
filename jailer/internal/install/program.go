package install

import (
	"context"
	"debug/elf"
	"fmt"
	"os/exec"
	"slices"
	"time"

	"glovebox/jailer/internal/host"
)

// Version asks a program for its version.
func Version(path string) (string, error) {
	out, err := Output(path, "--version")
	if err != nil {
		return "", err
	}
	version := host.FindVersion(out)
	if version == "" {
		return "", fmt.Errorf("%s --version printed no version: %.200q", path, out)
	}
	return version, nil
}

// Output runs a program with an empty environment.
func Output(path string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Env = []string{}
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("run %s: %w", cmd, err)
	}
	return string(out), nil
}

// IsStatic reports whether an ELF program needs no loader.
func IsStatic(path string) (bool, error) {
	f, err := elf.Open(path)
	if err != nil {
		return false, err
	}
	defer f.Close()
	return !slices.ContainsFunc(f.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }), nil
}
