package secrets

import (
	"context"
	"errors"
	"io"
	"os"
	"syscall"

	"glovebox/daemon/fault"
	"glovebox/internal/text"
	"glovebox/network/policy"
)

// Resolve returns the value that a credential names: a tenant's secret, a
// variable of this process, or a host file. The caller must have checked that
// only the operator's policies name the last two.
func (v *Vault) Resolve(ctx context.Context, tenant string, c policy.Credential) (string, error) {
	switch {
	case c.Secret != "":
		return v.Value(ctx, tenant, c.Secret)
	case c.Env != "":
		value, err := clean(os.Getenv(c.Env))
		if err != nil {
			return "", fault.BadCredential.New("host variable %s %v (sudo drops variables unless given --preserve-env=%[1]s)", c.Env, err)
		}
		return value, nil
	case c.File != "":
		content, err := readFile(c.File)
		if err != nil {
			return "", fault.BadCredential.New("read the credential in %s: %v", c.File, err)
		}
		value, err := clean(content)
		if err != nil {
			return "", fault.BadCredential.New("host file %s %v", c.File, err)
		}
		return value, nil
	}
	return "", fault.Invalid.New("the credential names no secret, env or file")
}

func readFile(path string) (string, error) {
	// Without O_NONBLOCK, opening a named pipe would hold the request forever.
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return "", errors.Unwrap(err)
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		return "", errors.New("it is not a regular file")
	}
	content, err := io.ReadAll(io.LimitReader(f, MaxValue+1))
	if len(content) > MaxValue {
		return "", errors.New("it is over 64 KiB")
	}
	return string(text.Decode(content)), err
}
