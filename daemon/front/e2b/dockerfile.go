package e2b

import (
	"cmp"
	"encoding/json"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// recipe is a template as the SDKs describe it.
type recipe struct {
	Image    string `json:"fromImage"`
	Template string `json:"fromTemplate"`
	Registry struct {
		Type     string `json:"type"`
		Username string `json:"username"`
		Password string `json:"password"`
	} `json:"fromImageRegistry"`
	Force bool   `json:"force"`
	Steps []step `json:"steps"`
	Start string `json:"startCmd"`
	Ready string `json:"readyCmd"`
}

type step struct {
	Type        string   `json:"type"`
	Args        []string `json:"args"`
	FilesHash   string   `json:"filesHash"`
	Force       bool     `json:"force"`
	ForceUpload bool     `json:"forceUpload"`
}

func (s step) arg(i int) string {
	if i < len(s.Args) {
		return s.Args[i]
	}
	return ""
}

func (r recipe) skipsCache() bool {
	return r.Force || slices.ContainsFunc(r.Steps, func(s step) bool { return s.Force })
}

var (
	imageName    = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._:/@-]*$`)
	userName     = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.:-]*$`)
	variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_.-]*$`)
	fileMode     = regexp.MustCompile(`^[0-7]{3,4}$`)
	filesHash    = regexp.MustCompile(`^[0-9a-f]{1,128}$`)

	// escapeWord keeps a Dockerfile from reading quotes or variables, and escapeValue only quotes.
	escapeWord  = strings.NewReplacer(`\`, `\\`, `"`, `\"`, `'`, `\'`, `$`, `\$`)
	escapeValue = strings.NewReplacer(`\`, `\\`, `"`, `\"`)
)

// dockerfile is one that is being written. Its first error stays.
type dockerfile struct {
	// uploads has a stage for each COPY's archive, and main the template's own.
	uploads, main strings.Builder
	hashes        []string
	user          string
	err           error
}

func (d *dockerfile) line(format string, args ...any) { fmt.Fprintf(&d.main, format+"\n", args...) }

func (d *dockerfile) checked(what, text string, syntax *regexp.Regexp) string {
	if !syntax.MatchString(text) {
		d.err = cmp.Or(d.err, invalid("%.100q is not %s", text, what))
	}
	return text
}

func (d *dockerfile) oneLine(what, text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return unicode.IsControl(r) && r != '\t' }) {
		d.err = cmp.Or(d.err, invalid("%s %.100q has a line break or a control character, which a template's cannot have", what, text))
	}
	return text
}

func list(words ...string) []byte {
	var encoded strings.Builder
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(words) // strings always encode
	return []byte(strings.TrimSpace(encoded.String()))
}

func inShell(command string) []byte { return list("/bin/bash", "-c", command) }

// dockerfile translates the recipe. Its context must have each archive, under its hash.
func (r recipe) dockerfile(base template, settings map[string]uint32) (text string, hashes []string, err error) {
	d := &dockerfile{user: "user"}
	d.line("FROM %s", d.checked("an image's name", base.name, imageName))
	if r.Template == "" {
		d.line("USER root\nRUN %s", list("/bin/sh", "-c", "id user >/dev/null 2>&1 || useradd --create-home --shell /bin/bash user"))
	} else {
		d.user = d.checked("a user", cmp.Or(base.image.GetUser(), d.user), userName)
	}
	d.line("USER %s", d.user)
	if r.Template == "" || base.image.GetWorkDir() == "" {
		d.line("WORKDIR /home/user")
	}
	for _, s := range r.Steps {
		d.step(s)
	}
	if r.Start != "" || r.Ready != "" {
		d.line("ENTRYPOINT []\nCMD %s\nHEALTHCHECK CMD %s\nENV %s=1", inShell(cmp.Or(r.Start, "true")), inShell(cmp.Or(r.Ready, "true")), startVariable)
	}
	for _, name := range []string{cpusVariable, memoryVariable} {
		if settings[name] != 0 {
			d.line("ENV %s=%d", name, settings[name])
		}
	}
	return d.uploads.String() + d.main.String(), d.hashes, d.err
}

func (d *dockerfile) step(s step) {
	switch s.Type {
	case "RUN":
		if as := s.arg(1); as != "" && as != d.user {
			d.line("USER %s", d.checked("a user", as, userName))
			defer d.line("USER %s", d.user)
		}
		d.line("RUN %s", inShell(s.arg(0)))
	case "ENV":
		for i := 0; i < len(s.Args); i += 2 {
			d.line(`ENV %s="%s"`, d.checked("a variable's name", s.arg(i), variableName), escapeValue.Replace(d.oneLine("the value", s.arg(i+1))))
		}
	case "WORKDIR":
		d.line(`WORKDIR "%s"`, strings.ReplaceAll(escapeValue.Replace(d.oneLine("the directory", s.arg(0))), "$", `\$`))
	case "USER":
		d.user = d.checked("a user", s.arg(0), userName)
		d.line("USER %s", d.user)
	case "COPY":
		d.copy(s)
	default:
		d.err = cmp.Or(d.err, invalid("the step %.40q is not supported by Glovebox", s.Type))
	}
}

func (d *dockerfile) copy(s step) {
	hash := d.checked("the hash of a COPY's files", s.FilesHash, filesHash)
	if !slices.Contains(d.hashes, hash) {
		d.hashes = append(d.hashes, hash)
		fmt.Fprintf(&d.uploads, "FROM scratch AS upload-%[1]s\nADD %[1]s /\n", hash)
	}
	source, target := path.Clean("/"+s.arg(0)), s.arg(1)
	// The archive has only what matched a pattern, so all that lies below its plain part is wanted.
	if i := strings.IndexAny(source, "*?[{"); i >= 0 {
		source, target = path.Dir(source[:i]+"x"), strings.TrimSuffix(target, "/")+"/"
	}
	flags := "--from=upload-" + hash + " --chown=" + d.checked("a user", cmp.Or(s.arg(2), d.user), userName)
	if mode := s.arg(3); mode != "" {
		flags += " --chmod=" + d.checked("a mode", mode, fileMode)
	}
	d.line("COPY %s %s", flags, list(escapeWord.Replace(source), escapeWord.Replace(target)))
}
