package imagecmd

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"glovebox/cmd/glovebox/internal/input"
	"glovebox/cmd/glovebox/internal/output"
	"glovebox/cmd/glovebox/internal/sessionflags"
	"glovebox/daemon/build"
	"glovebox/internal/buildsource"
	"glovebox/internal/workspace"
	v1 "glovebox/proto/glovebox/v1"
)

type buildFlags struct {
	machine            sessionflags.Session
	name, file, target string
	args, secrets      []string
	noCache, plainHTTP bool
}

func (f *buildFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVarP(&f.name, "tag", "t", "", "the new image's `NAME`")
	flags.StringVarP(&f.file, "file", "f", "", "the Dockerfile or devcontainer.json, or - for standard input (default: the one in DIR)")
	flags.StringVar(&f.target, "target", "", "build this `STAGE`, and not the last")
	flags.StringArrayVar(&f.args, "build-arg", nil, "set an ARG, as `K=V`, or as K to your own variable; can be repeated")
	flags.StringArrayVar(&f.secrets, "secret", nil, "offer a secret to RUN, as `id=ID,src=FILE` or id=ID,env=VARIABLE; can be repeated")
	flags.BoolVar(&f.noCache, "no-cache", false, "run every step again")
	flags.BoolVar(&f.plainHTTP, "plain-http", false, "allow registries without TLS (loopback needs no flag)")
	f.machine.RegisterMachine(cmd, 0)
	for name, usage := range map[string]string{
		"vcpus": "the builder's virtual CPUs (default 2)", "memory": "the builder's memory (default 2G)",
		"disk": "the builder's disk (default 16G)", "timeout": "time limit (default 1h)",
	} {
		flags.Lookup(name).Usage = usage
	}
}

// read returns the request, and what writes its context. Files are read with the invoking user's rights.
func (f *buildFlags) read(dir string, stdin io.Reader) (_ *v1.Build, pack func(io.Writer) error, _ error) {
	if f.name == "" {
		return nil, nil, errors.New("the image needs a name: give -t NAME")
	}
	machine, err := f.machine.Spec()
	if err != nil {
		return nil, nil, err
	}
	user, err := workspace.InvokingUser()
	if err != nil {
		return nil, nil, err
	}
	var source *buildsource.Source
	err = user.Do(func() (err error) {
		source, err = buildsource.Open(dir, f.file, stdin)
		return err
	})
	if err != nil {
		return nil, nil, err
	}
	for _, note := range source.Notes {
		output.Notef("%s", note)
	}
	req := &v1.Build{
		Name: f.name, Dockerfile: source.Dockerfile, Args: map[string]string{}, Target: cmp.Or(f.target, source.Target), Changes: source.Changes,
		Secrets: map[string][]byte{}, NoCache: f.noCache, PlainHttp: f.plainHTTP, Policy: machine.Policy, ApprovalTimeout: machine.ApprovalTimeout,
		Vcpus: machine.Vcpus, MemoryBytes: machine.MemoryBytes, DiskBytes: machine.DiskBytes, Timeout: machine.Lifetime,
	}
	args, err := input.Pairs("--build-arg", withOwnValues(f.args))
	if err != nil {
		return nil, nil, err
	}
	maps.Copy(req.Args, source.Args)
	maps.Copy(req.Args, args)
	for _, flag := range f.secrets {
		id, value, err := readSecret(flag)
		if err != nil {
			return nil, nil, err
		}
		req.Secrets[id] = value
	}
	return req, func(w io.Writer) error { return user.Do(func() error { return source.Pack(w) }) }, build.Check(req)
}

// withOwnValues gives a bare name its value from the environment. One that has none keeps the Dockerfile's default.
func withOwnValues(args []string) (pairs []string) {
	for _, arg := range args {
		if strings.Contains(arg, "=") {
			pairs = append(pairs, arg)
		} else if value, set := os.LookupEnv(arg); set {
			pairs = append(pairs, arg+"="+value)
		}
	}
	return pairs
}

// readSecret takes the forms of `docker build --secret`. Its errors do not repeat the flag, which may be the secret.
func readSecret(flag string) (id string, value []byte, _ error) {
	fields := map[string]string{}
	for field := range strings.SplitSeq(flag, ",") {
		switch key, text, _ := strings.Cut(field, "="); key {
		case "id", "src", "source", "env", "type":
			fields[key] = text
		default:
			return "", nil, errors.New("--secret takes id=ID,src=FILE or id=ID,env=VARIABLE")
		}
	}
	id, file, variable := fields["id"], cmp.Or(fields["src"], fields["source"]), fields["env"]
	if _, set := os.LookupEnv(id); fields["type"] == "env" || set && file == "" && fields["type"] == "" {
		variable = cmp.Or(variable, file, id)
	}
	if variable != "" {
		text, set := os.LookupEnv(variable)
		if !set {
			return "", nil, fmt.Errorf("--secret %s: the variable %s is not set; sudo drops it without --preserve-env=%[2]s", id, variable)
		}
		return id, []byte(text), nil
	}
	f, err := input.Open(cmp.Or(file, id))
	if err == nil {
		defer f.Close()
		value, err = io.ReadAll(io.LimitReader(f, build.MaxSecret+1))
	}
	if err != nil {
		return "", nil, fmt.Errorf("--secret %s: %w", id, err)
	}
	return id, value, nil
}
