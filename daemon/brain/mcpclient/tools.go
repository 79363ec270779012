package mcpclient

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"glovebox/daemon/brain/tools"
	"glovebox/daemon/brain/toolset"
	"glovebox/internal/text"
	v1 "glovebox/proto/glovebox/v1"
)

// maxResult bounds the text that the model gets of one call.
const maxResult = 64 << 10

var notInNames = regexp.MustCompile(`[^A-Za-z0-9_-]`)

// Tools lists those that the task wants, under the names that the model gets.
func (s *Server) Tools(ctx context.Context) (all []*v1.Tool, _ error) {
	err := s.exchange(ctx, func(ctx context.Context) error {
		for tool, err := range s.session.Tools(ctx, nil) {
			if err != nil {
				return err
			} else if tool == nil || len(s.spec.Tools) > 0 && !slices.Contains(s.spec.Tools, tool.Name) {
				continue
			}
			name := s.mask(tool.Name)
			all = append(all, &v1.Tool{
				Name: s.modelName(name), Description: s.mask(tool.Description), InputSchema: s.mask(toolset.JSON(tool.InputSchema)),
				McpServer: s.spec.Name, McpName: name,
			})
		}
		for _, wanted := range s.spec.Tools {
			if !slices.ContainsFunc(all, func(tool *v1.Tool) bool { return tool.McpName == wanted }) {
				return fmt.Errorf("it has no tool %.100q", wanted)
			}
		}
		return nil
	})
	return all, err
}

// modelName is one that every provider takes.
func (s *Server) modelName(own string) string {
	name := s.spec.Name + toolset.Separator + notInNames.ReplaceAllString(own, "_")
	if len(name) > 64 {
		name = fmt.Sprintf("%s_%.4x", name[:55], sha256.Sum256([]byte(own)))
	}
	return name
}

// Call makes one attempt. After an error the outcome is unknown.
func (s *Server) Call(ctx context.Context, name, arguments string) (result tools.Result, _ error) {
	err := s.exchange(ctx, func(ctx context.Context) error {
		reply, err := s.session.CallTool(ctx, &mcp.CallToolParams{Name: name, Arguments: json.RawMessage(arguments)})
		if errors.Is(err, mcp.ErrSessionMissing) {
			return errors.New("it has forgotten its session, so the next call opens another")
		} else if refusal := s.refusal(err); refusal != nil {
			result = tools.Failure("the server answered: %s", text.Clip(s.mask(refusal.Message), 2000))
		} else if err != nil {
			return err
		} else {
			result = s.result(reply)
		}
		return nil
	})
	return result, err
}

func (s *Server) result(reply *mcp.CallToolResult) tools.Result {
	var texts []string
	var pictures [][]byte
	for _, content := range reply.Content {
		switch c := content.(type) {
		case *mcp.TextContent:
			texts = append(texts, c.Text)
		case *mcp.ImageContent:
			pictures = append(pictures, []byte(s.mask(string(c.Data))))
		case *mcp.ResourceLink:
			texts = append(texts, strings.TrimSpace(c.URI+" "+c.Description))
		case *mcp.EmbeddedResource:
			if c.Resource != nil && c.Resource.Blob == nil {
				texts = append(texts, c.Resource.Text)
				break
			}
			texts = append(texts, "[A binary resource is left out.]")
		default:
			texts = append(texts, "[Content that is neither text nor a picture is left out.]")
		}
	}
	if len(texts) == 0 && reply.StructuredContent != nil {
		texts = []string{toolset.JSON(reply.StructuredContent)}
	}
	result := tools.Said(text.Excerpt(s.mask(strings.Join(texts, "\n")), maxResult), reply.IsError)
	result.Show(pictures...)
	return result
}
