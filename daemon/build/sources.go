package build

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"

	"glovebox/daemon/fault"
	"glovebox/images"
)

const (
	maxSources = 32
	// maxSurveyBytes is what is read of a survey's output.
	maxSurveyBytes = 1 << 20
	emptyImage     = localRepository + ":empty"
	imageScheme    = "docker-image://"
)

// sourceRule is one rule of a BuildKit source policy, of which the last that matches counts.
type sourceRule struct {
	Action   string            `json:"action"`
	Selector map[string]string `json:"selector"`
	Updates  map[string]string `json:"updates,omitempty"`
}

func rule(action, pattern string) sourceRule {
	return sourceRule{Action: action, Selector: map[string]string{"identifier": imageScheme + pattern}}
}

func (b *builder) putPolicy(ctx context.Context, rules ...sourceRule) (path string, _ error) {
	policy, err := json.Marshal(map[string][]sourceRule{"rules": rules})
	if err != nil {
		return "", err
	}
	path = b.dir + "/policy.json"
	return path, b.put(ctx, path, bytes.NewReader(policy))
}

// survey asks BuildKit which images the Dockerfile needs. If it cannot tell, the build will say why.
func (b *builder) survey(ctx context.Context, options []string) ([]string, error) {
	convert := rule("CONVERT", "*")
	convert.Updates = map[string]string{"identifier": imageScheme + emptyImage}
	policy, err := b.putPolicy(ctx, convert)
	if err != nil {
		return nil, err
	}
	var output head
	err = b.run(ctx, io.Discard, &output, append([]string{"survey", policy, emptyImage}, options...)...)
	if err != nil && !errors.As(err, new(exitError)) {
		return nil, err
	}
	return parseSurvey(output)
}

// head keeps the start of a survey's output.
type head []byte

func (h *head) Write(p []byte) (int, error) {
	*h = append(*h, p[:min(len(p), maxSurveyBytes-len(*h))]...)
	return len(p), nil
}

var metadataLine = regexp.MustCompile(`(?m)^#\d+ \[[^\]\n]*internal\] load metadata for ([a-zA-Z0-9][\w.:/@-]{0,500})$`)

func parseSurvey(output []byte) (references []string, _ error) {
	for _, match := range metadataLine.FindAllSubmatch(output, -1) {
		if reference := string(match[1]); !slices.Contains(references, reference) {
			references = append(references, reference)
		}
		if len(references) > maxSources {
			return nil, fault.OverLimit.New("the Dockerfile starts from more than %d images, which is the limit", maxSources)
		}
	}
	return references, nil
}

// provide loads each image that the Dockerfile needs. It returns the build's further
// options, and a policy under which BuildKit asks no registry itself.
func (b *builder) provide(ctx context.Context, references []string) (policy string, options []string, _ error) {
	rules := []sourceRule{rule("DENY", "*"), rule("ALLOW", localRepository+":*")}
	for _, reference := range references {
		image, err := b.find(ctx, reference)
		if err != nil {
			return "", nil, err
		}
		if image.IsStock() {
			// Steps then run as root, as on Debian's own image. Sessions still take `user`.
			image.User = ""
			image.Digest += "-root"
		}
		tag := reference
		if strings.Contains(reference, "@") {
			// Docker knows a digest only of what it has pulled.
			tag = localTag(image)
			options = append(options, "--build-context", shortReference(reference)+"="+imageScheme+tag)
		}
		rules = append(rules, rule("ALLOW", reference), rule("ALLOW", reference+"@*"))
		if err := b.load(ctx, image, tag, func() { b.say("copying %s into the builder", image.Name) }); err != nil {
			return "", nil, err
		}
	}
	policy, err := b.putPolicy(ctx, rules...)
	return policy, options, err
}

// find returns the image whose name means the same as reference, or else pulls it.
func (b *builder) find(ctx context.Context, reference string) (images.Image, error) {
	wanted, err := name.ParseReference(reference)
	if err != nil {
		return images.Image{}, fault.Invalid.New("the Dockerfile names the image %q, which is no reference", reference)
	}
	all, err := b.Images.List(b.Options.Tenant)
	if err != nil {
		return images.Image{}, err
	}
	for _, image := range all {
		if have, err := name.ParseReference(image.Name); err == nil && have.Name() == wanted.Name() {
			return b.Images.Resolve(b.Options.Tenant, image.Name)
		}
	}
	short := shortReference(reference)
	if slices.Contains(images.StockNames(), short) {
		return b.Images.Stock(short)
	}
	b.say("pulling %s", short)
	return b.Pull(ctx, short)
}

// shortReference undoes what BuildKit adds to a reference as people write it.
func shortReference(reference string) string {
	registry, rest, _ := strings.Cut(reference, "/")
	if r, err := name.NewRegistry(registry); err == nil && r.Name() == name.DefaultRegistry {
		reference = strings.TrimPrefix(rest, "library/")
	}
	return strings.TrimSuffix(reference, ":latest")
}
