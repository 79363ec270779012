package imagecmd

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"strconv"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	"glovebox/cmd/glovebox/internal/output"
	"glovebox/images/oci"
	v1 "glovebox/proto/glovebox/v1"
)

// loginIfAny goes on without one that cannot be read: a public image needs none, and a
// private one will be refused by name.
func loginIfAny(ctx context.Context, reference string) *v1.RegistryCredentials {
	login, err := registryLogin(ctx, reference)
	if err != nil && ctx.Err() == nil {
		output.Notef("pulling without a login: %v", err)
	}
	return login
}

// registryLogin returns the Docker login for a reference's registry. Under
// sudo, the invoking user's comes before root's.
func registryLogin(ctx context.Context, reference string) (*v1.RegistryCredentials, error) {
	if invoker, err := user.LookupId(os.Getenv("SUDO_UID")); err == nil && os.Geteuid() == 0 && invoker.Uid != "0" {
		if login, err := loginOf(ctx, invoker, reference); err != nil || proto.Size(login) > 0 {
			return login, err
		}
	}
	return ownLogin(ctx, reference)
}

func ownLogin(ctx context.Context, reference string) (*v1.RegistryCredentials, error) {
	c, err := oci.DockerCredentials(ctx, reference)
	return &v1.RegistryCredentials{Username: c.Username, Password: c.Password, IdentityToken: c.IdentityToken, RegistryToken: c.RegistryToken}, err
}

// loginOf asks a copy of this program that runs as u. A Docker configuration
// names helper programs, which must not run as root, and which need the user's
// own keyring.
func loginOf(ctx context.Context, u *user.User, reference string) (*v1.RegistryCredentials, error) {
	uid, _ := strconv.ParseUint(u.Uid, 10, 32)
	gid, _ := strconv.ParseUint(u.Gid, 10, 32)
	child := exec.CommandContext(ctx, "/proc/self/exe", "image", "own-login", "--", reference)
	child.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}}
	child.Dir = "/"
	runtimeDir := "/run/user/" + u.Uid
	child.Env = []string{
		"HOME=" + u.HomeDir, "USER=" + u.Username, "PATH=" + os.Getenv("PATH") + ":" + u.HomeDir + "/.local/bin",
		"XDG_RUNTIME_DIR=" + runtimeDir, "DBUS_SESSION_BUS_ADDRESS=unix:path=" + runtimeDir + "/bus",
		"DOCKER_CONFIG=" + os.Getenv("DOCKER_CONFIG"), "REGISTRY_AUTH_FILE=" + os.Getenv("REGISTRY_AUTH_FILE"),
	}
	var stderr bytes.Buffer
	child.Stderr = &stderr
	out, err := child.Output()
	if said := strings.TrimSpace(stderr.String()); err != nil && said != "" {
		return nil, fmt.Errorf("as %s: %s", u.Username, strings.TrimPrefix(said, "glovebox: "))
	} else if err != nil {
		return nil, fmt.Errorf("read %s's Docker login: %w", u.Username, err)
	}
	login := &v1.RegistryCredentials{}
	return login, proto.Unmarshal(out, login)
}

// newOwnLogin makes loginOf's child.
func newOwnLogin() *cobra.Command {
	return &cobra.Command{
		Use:    "own-login REFERENCE",
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		// The user may be unable to read the daemon's configuration, and needs none.
		PersistentPreRun: func(*cobra.Command, []string) {},
		RunE: func(cmd *cobra.Command, args []string) error {
			login, err := ownLogin(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			out, err := proto.Marshal(login)
			if err == nil {
				_, err = cmd.OutOrStdout().Write(out)
			}
			return err
		},
	}
}
