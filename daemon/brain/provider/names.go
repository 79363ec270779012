package provider

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strings"

	v1 "glovebox/proto/glovebox/v1"
)

// Spellings lists the ways to name a model, for help and errors.
const Spellings = "anthropic:NAME, openai:NAME, openai-responses:NAME or replay:FILE"

// Efforts lists the levels of effort that any provider has.
const Efforts = "none, minimal, low, medium, high, xhigh, max"

// CheckEffort refuses a level that no model has. Empty is the model's default.
func CheckEffort(effort string) error {
	if effort != "" && !slices.Contains(strings.Split(Efforts, ", "), effort) {
		return fmt.Errorf("the effort %.100q is not known: choose one of %s", effort, Efforts)
	}
	return nil
}

// Name is a task's model.
type Name struct {
	// Vendor is "anthropic", "openai" or "replay". It decides the key and the URL.
	Vendor string
	// Model is what the vendor calls it.
	Model string

	responses bool
}

// ParseName reads one of Spellings.
func ParseName(text string) (Name, error) {
	prefix, model, _ := strings.Cut(text, ":")
	if model != "" && len(model) <= 4096 {
		switch prefix {
		case "anthropic", "openai", "replay":
			return Name{prefix, model, false}, nil
		case "openai-responses":
			return Name{"openai", model, true}, nil
		}
	}
	return Name{}, fmt.Errorf("the model %.100q is not known: write %s", text, Spellings)
}

// WireFormat chooses the format of a new conversation with the server at
// baseURL, which is empty for the vendor's own.
func (n Name) WireFormat(baseURL string) v1.WireFormat {
	switch {
	case n.Vendor == "replay":
		return v1.WireFormat_WIRE_FORMAT_UNSPECIFIED
	case n.Vendor == "anthropic":
		return v1.WireFormat_WIRE_FORMAT_MESSAGES
	case n.responses || isOpenAI(baseURL):
		return v1.WireFormat_WIRE_FORMAT_RESPONSES
	}
	return v1.WireFormat_WIRE_FORMAT_CHAT_COMPLETIONS
}

// isOpenAI also knows the regional hosts, such as eu.api.openai.com.
func isOpenAI(baseURL string) bool {
	u, err := url.Parse(cmp.Or(baseURL, openAIURL))
	return err == nil && strings.HasSuffix("."+strings.ToLower(u.Hostname()), ".api.openai.com")
}

// New returns a vendor's model for a conversation that was stored with format.
func New(n Name, format v1.WireFormat, e Endpoint) Model {
	switch {
	case n.Vendor == "anthropic":
		return newAnthropic(n.Model, e)
	case format == v1.WireFormat_WIRE_FORMAT_RESPONSES:
		return responsesModel{openAI{n.Model, e}}
	}
	return chatModel{openAI{n.Model, e}}
}
