// Package mcp offers a session's shell and text editor to MCP clients. It is a
// client of glovebox.v1, and nothing that it offers can change a policy.
package mcp

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"glovebox/daemon/brain/tools"
	"glovebox/internal/version"
	v1 "glovebox/proto/glovebox/v1"
)

const instructions = "These tools work in an isolated Linux VM, not on the user's machine. The files are in %s. " +
	"Outside it, the home directory and /tmp, expect the file system to be read-only. " +
	"The network reaches only the hosts that the session's policy allows, and a refusal is reported in the result."

// runner runs one call in some session.
type runner func(context.Context, *v1.ToolCall) (*v1.CallToolResponse, error)

// newServer takes an empty projectDir when it is not known yet.
func newServer(projectDir string, run runner) *sdk.Server {
	projectDir = cmp.Or(projectDir, "the directory that the shell starts in, or in /workspace if that one is read-only")
	server := sdk.NewServer(&sdk.Implementation{Name: "glovebox", Version: version.Version}, &sdk.ServerOptions{
		Instructions: fmt.Sprintf(instructions, projectDir),
		Capabilities: &sdk.ServerCapabilities{Tools: &sdk.ToolCapabilities{}},
	})
	for _, tool := range tools.Definitions {
		server.AddTool(&sdk.Tool{Name: tool.Name, Description: tool.Description, InputSchema: tool.Schema},
			func(ctx context.Context, r *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
				call := &v1.ToolCall{Tool: tool.Name, Input: "{}"}
				if len(r.Params.Arguments) > 0 {
					call.Input = string([]rune(string(r.Params.Arguments))) // as valid UTF-8
				}
				defer reportProgress(ctx, r)()
				reply, err := run(ctx, call)
				text, failed := reply.GetResult().GetOutput(), reply.GetResult().GetIsError()
				if err != nil {
					text, failed = "Error: "+status.Convert(err).Message(), true
				}
				content := []sdk.Content{&sdk.TextContent{Text: text}}
				for _, picture := range reply.GetResult().GetPictures() {
					content = append(content, &sdk.ImageContent{Data: picture.Data, MIMEType: picture.MediaType})
				}
				return &sdk.CallToolResult{Content: content, IsError: failed}, nil
			})
	}
	return server
}

// progressInterval is well within the minute after which clients give up on a silent call.
const progressInterval = 5 * time.Second

// reportProgress tells a client that asked for it that its call goes on. Nothing
// is sent once stop has returned.
func reportProgress(ctx context.Context, r *sdk.CallToolRequest) (stop func()) {
	token := r.Params.GetProgressToken()
	if token == nil {
		return func() {}
	}
	stopping, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		for waited := progressInterval; ; waited += progressInterval {
			select {
			case <-stopping:
				return
			case <-time.After(progressInterval):
			}
			// A client that has left ends the call by other means.
			_ = r.Session.NotifyProgress(ctx, &sdk.ProgressNotificationParams{ProgressToken: token, Progress: waited.Seconds(), Message: "still going after " + waited.String()})
		}
	}()
	return func() { close(stopping); <-stopped }
}

// Stdio says what ServeStdio serves.
type Stdio struct {
	Agent v1.AgentServiceClient
	// Session waits until the session can take calls, and returns its id. A
	// client's handshake does not wait for it.
	Session func(context.Context) (string, error)
	// ProjectDir is the session's, if it is known.
	ProjectDir string
	// CommandTime bounds a shell command. Nil takes the server's default.
	CommandTime *durationpb.Duration
	In          io.ReadCloser
	Out         io.WriteCloser
}

// ServeStdio serves one client until it closes its end, or ctx ends. Calls
// that are still running then are killed.
func ServeStdio(ctx context.Context, s Stdio) error {
	server := newServer(s.ProjectDir, func(request context.Context, call *v1.ToolCall) (*v1.CallToolResponse, error) {
		request, cancel := context.WithCancel(request)
		defer cancel()
		defer context.AfterFunc(ctx, cancel)()
		id, err := s.Session(request)
		if err != nil {
			return nil, err
		}
		return s.Agent.CallTool(request, &v1.CallToolRequest{SessionId: id, Call: call, CommandTime: s.CommandTime})
	})
	if err := server.Run(ctx, &sdk.IOTransport{Reader: s.In, Writer: s.Out}); err != nil {
		return fmt.Errorf("serve MCP, which is JSON-RPC on standard input and output: %w", err)
	}
	return nil
}
