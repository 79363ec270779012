package brain

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"

	"glovebox/daemon/brain/mcpclient"
	"glovebox/daemon/brain/tools"
	"glovebox/daemon/brain/toolset"
	"glovebox/daemon/outbound"
	"glovebox/internal/text"
	"glovebox/network/policy"
	guestv1 "glovebox/proto/glovebox/guest/v1"
	v1 "glovebox/proto/glovebox/v1"
)

// mcpServer is a connection that lasts for a loop. generation is zero for a remote one.
type mcpServer struct {
	*mcpclient.Server
	generation uint32
}

func inGuest(server *v1.McpServer) bool { return server.GetUrl() == "" }

// listServers journals what the task's MCP servers offer.
func (s *sessionAgent) listServers(ctx context.Context, l *loop, task *v1.Task) error {
	listed := &v1.McpTools{}
	for _, spec := range task.GetMcpServers() {
		server, err := s.server(ctx, l, spec.GetName())
		var more []*v1.Tool
		if err == nil {
			more, err = server.Tools(ctx)
		}
		if listed.Tools = append(listed.Tools, more...); err == nil {
			err = toolset.CheckTools(slices.Concat(task.GetTools(), listed.Tools))
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		} else if err != nil {
			return failure("the MCP server %s cannot be used: %s", spec.GetName(), tools.Said(err.Error(), true).Output)
		}
	}
	return s.write(ctx, append(s.unknownTools(slices.Concat(task.GetTools(), listed.Tools)), &v1.AgentEvent{Step: &v1.AgentEvent_McpTools{McpTools: listed}})...)
}

// unknownTools returns a notice if the session has rules for tools that the task lacks, as after a slip.
func (s *sessionAgent) unknownTools(added []*v1.Tool) []*v1.AgentEvent {
	names := []string{tools.Bash, tools.Editor}
	for _, tool := range added {
		names = append(names, tool.GetName())
	}
	rules, _ := s.sandbox.Policy() // without them every call is refused, and says why
	unknown := rules.Session.UnknownTools(names)
	if len(unknown) == 0 {
		return nil
	}
	return []*v1.AgentEvent{notice(text.Excerpt("The policy has rules for tools that this task does not have, which hold nothing back: "+strings.Join(unknown, ", ")+".", 1000))}
}

// callServer never makes a call twice, since nothing tells what became of the first.
func (s *sessionAgent) callServer(ctx context.Context, c *toolCall, arguments string) (tools.Result, error) {
	if c.checkpoint != nil {
		return tools.Failure("the call was cut off by a restart, a rewind or a fork, so its outcome is unknown. It was not made again."), nil
	}
	s.mu.Lock()
	l, name := s.loop, c.tool.GetMcpServer()
	s.mu.Unlock()
	server, err := s.server(ctx, l, name)
	if ctx.Err() != nil {
		return tools.Result{}, context.Cause(ctx)
	} else if err != nil {
		return tools.Failure("the call was not made, since the MCP server %s cannot be used: %v.", name, err), nil
	}
	if err := s.start(ctx, c, &v1.Checkpoint{Generation: server.generation}); err != nil {
		return tools.Result{}, err
	}
	result, err := server.Call(ctx, c.tool.GetMcpName(), arguments)
	if err != nil {
		server.Close()
		if delete(l.servers, name); ctx.Err() != nil {
			return result, context.Cause(ctx)
		}
		return tools.Failure("the MCP server %s failed, so the outcome is unknown: %v.", name, err), nil
	}
	if server.generation != 0 {
		s.noteUnsynced(&result, s.withGuest(ctx, server.generation, func(ctx context.Context, g guestLease) error {
			_, err := g.control.Sync(ctx, &guestv1.SyncRequest{})
			return err
		}))
	}
	return result, nil
}

// server connects to one of the task's, unless the loop has already. Its error is fit for the journal.
func (s *sessionAgent) server(ctx context.Context, l *loop, name string) (server mcpServer, err error) {
	if server = l.servers[name]; server.Server != nil {
		if server.generation == 0 || server.generation == s.sandbox.Info().GetGeneration() {
			return server, nil
		}
		server.Close()
		delete(l.servers, name)
	}
	s.mu.Lock()
	// Whoever started the task chose the URL.
	specs, operator := s.transcript.task.GetTask().GetMcpServers(), s.transcript.run.operator && s.transcript.asked[0].GetFromOperator()
	s.mu.Unlock()
	spec := specs[slices.IndexFunc(specs, func(spec *v1.McpServer) bool { return spec.GetName() == name })]
	if inGuest(spec) {
		var process *serverProcess
		if process, err = s.startServer(ctx, spec); err == nil {
			server.generation = process.generation
			server.Server, err = mcpclient.InGuest(ctx, spec, process)
		}
	} else {
		server.Server, err = mcpclient.Remote(ctx, spec, s.Network, s.admit(spec, operator))
	}
	if err == nil {
		l.servers[name] = server
	}
	return server, err
}

// admit judges the host's requests to a server by the tenant's ceiling. The session's own
// policy is for the guest, and counts only for the private ranges that the operator gave it.
func (s *sessionAgent) admit(spec *v1.McpServer, operator bool) mcpclient.Admit {
	return func(r *http.Request) (judge outbound.Judge, secret string, _ error) {
		rules, err := s.sandbox.Policy()
		if err == nil && spec.GetSecret() != "" {
			secret, err = s.Secrets.Resolve(r.Context(), s.tenant, policy.Credential{Secret: spec.GetSecret()})
		}
		switch {
		case err != nil:
			return nil, "", s.public(err)
		case rules.Ceiling == nil && operator:
			return rules.Address, secret, nil
		case rules.Ceiling == nil:
			return outbound.Public, secret, nil
		}
		d := policy.Set{Session: rules.Ceiling, Ceiling: rules.Ceiling}.Request(r.URL.Hostname(), outbound.Port(r.URL), r.Method, r.URL.EscapedPath(), r.URL.RawQuery)
		switch {
		case d.Verdict == policy.Ask:
			return nil, "", errors.New("the tenant's ceiling only asks for its host, and must allow it")
		case d.Verdict != policy.Allow:
			return nil, "", errors.New(d.Explanation)
		case d.PublicOnly:
			return outbound.Public, secret, nil
		}
		return outbound.UnderCeiling(rules.Ceiling, r.URL), secret, nil
	}
}

func (s *sessionAgent) public(err error) error {
	if err == nil || errors.Is(err, context.Canceled) {
		return err
	}
	return errors.New(s.describe(err))
}
