package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/dynamicpb"
	"google.golang.org/protobuf/types/known/durationpb"

	"glovebox/internal/client"
	v1 "glovebox/proto/glovebox/v1"
)

// rpcsByScope is written apart from the server's table, which it checks.
var rpcsByScope = []struct{ scope, methods string }{
	{"read", `GetSession ListSessions DiffSession WatchSessions AttachProcess ListProcesses ReadFile StatFile ListFiles WatchFiles
		ExportArchive ListEvents FollowEvents ListApprovals ListImages GetServer GetDefaultPolicy GetUsage ListTokenUsage
		GetSnapshot ListSnapshots GetSessionStats ListMachineUsage ListLinks GetWaitingCall SuggestRule CreateSignInLink`},
	{"use", `CreateSession ExtendSession KillSession UpdatePolicy PauseSession ResumeSession ForkSession ForwardPort
		StartProcess WriteStdin SignalProcess ResizeTerminal WriteFile RemoveFile MakeDirectory RenameFile ImportArchive
		StartTask ReleaseTools SendMessage InterruptTask CallTool ListSecrets CreateSnapshot DeleteSnapshot RewindSession
		StartService LoadImage CreateLink DeleteLink AnswerCall`},
	{"approve", `AnswerApproval`},
	{"administer", `SetSecret DeleteSecret CreateKey ListKeys RevokeKey PullImage ImportImage CommitImage BuildImage DeleteImage
		CreateWebhook ListWebhooks DeleteWebhook ListBuilds GetBuild ListHosts`},
	{"operator", `CreateTenant GetTenant UpdateTenant ListTenants DeleteTenant Drain CordonHost UncordonHost DrainHost`},
}

func publicRPCs() (all []protoreflect.MethodDescriptor) {
	protoregistry.GlobalFiles.RangeFilesByPackage("glovebox.v1", func(file protoreflect.FileDescriptor) bool {
		for i := range file.Services().Len() {
			methods := file.Services().Get(i).Methods()
			for j := range methods.Len() {
				all = append(all, methods.Get(j))
			}
		}
		return true
	})
	return all
}

// firstReply is a way to send one request, with the metadata of ctx. Its error is a status.
type firstReply func(ctx context.Context, m protoreflect.MethodDescriptor, req *dynamicpb.Message) (*dynamicpb.Message, error)

func overGRPC(conn *grpc.ClientConn) firstReply {
	return func(ctx context.Context, m protoreflect.MethodDescriptor, req *dynamicpb.Message) (*dynamicpb.Message, error) {
		desc, reply := &grpc.StreamDesc{ClientStreams: m.IsStreamingClient(), ServerStreams: m.IsStreamingServer()}, dynamicpb.NewMessage(m.Output())
		stream, err := conn.NewStream(ctx, desc, fmt.Sprintf("/%s/%s", m.Parent().FullName(), m.Name()))
		if err != nil {
			return reply, err
		}
		if err := errors.Join(stream.SendMsg(req), stream.CloseSend()); err != nil && !errors.Is(err, io.EOF) {
			return reply, err
		}
		return reply, stream.RecvMsg(reply)
	}
}

// tryRPC sends one request, with the string fields that it has among these, and
// returns the first reply as text.
func tryRPC(ctx context.Context, send firstReply, m protoreflect.MethodDescriptor, fields map[string]string) (string, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	req := dynamicpb.NewMessage(m.Input())
	for name, value := range fields {
		if field := m.Input().Fields().ByName(protoreflect.Name(name)); field != nil {
			req.Set(field, protoreflect.ValueOfString(value))
		}
	}
	reply, err := send(ctx, m, req)
	return reply.String(), err
}

func TestServeGuardsEveryRPC(t *testing.T) {
	t.Parallel()
	s := newServed(t, "--http-listen", servedHTTP)
	expired := s.key("--scope", "administer", "--lifetime", "1ms")
	ctx, conn := s.h.Context(), s.h.DialGRPC(servedAPI)
	s.h.MustRun("tenant", "create", "stranger", "--max-memory", "1MiB") // so that it boots nothing
	revoked, stranger := s.key("--scope", "administer"), s.key("--scope", "administer", "--tenant", "stranger")
	s.h.MustRun("key", "revoke", revoked)
	keys := []string{s.key("--scope", "read"), s.key(), s.key("--scope", "approve"), s.key("--scope", "administer")}

	// The default tenant's session, waiting approval, snapshot, secret, image and key.
	session := s.create(&v1.SessionSpec{Policy: "version: 1\ntools:\n  ask: [{tool: bash, match: '*'}]\n", ApprovalTimeout: durationpb.New(time.Hour)})
	go s.api.Agent.CallTool(ctx, &v1.CallToolRequest{SessionId: session.ID, Call: &v1.ToolCall{Tool: "bash", Input: `{"command":"true"}`}}) //nolint:errcheck // it is denied below
	var approval string
	s.h.Eventually("the approval", func() bool {
		waiting, err := s.api.Approvals.ListApprovals(ctx, &v1.ListApprovalsRequest{})
		s.must(err)
		for _, a := range waiting.Approvals {
			approval = a.Id
		}
		return approval != ""
	})
	const name = "owned-by-default"
	_, err := v1.NewSecretServiceClient(conn).SetSecret(s.as(keys[3]), &v1.SetSecretRequest{Name: name, Value: "value"})
	s.must(err)
	spare, err := v1.NewKeyServiceClient(conn).CreateKey(s.as(keys[3]), &v1.CreateKeyRequest{})
	s.must(err)
	snapshot := s.id("session", "snapshot", session.ID)
	owned := map[string]string{"session_id": session.ID, "snapshot": snapshot, "approval_id": approval, "id": spare.Key.Id, "name": name}

	// One key is bound to another session of the same tenant, and one to this.
	other := s.create(nil)
	s.kill(other)
	elsewhere, bound := s.key("--scope", "approve", "--session", other.ID), s.key("--scope", "approve", "--session", session.ID, "--lifetime", "1h")

	rpcs := publicRPCs()
	listed := 0
	for _, row := range rpcsByScope {
		listed += len(strings.Fields(row.methods))
	}
	if len(rpcs) != listed {
		t.Errorf("glovebox.v1 has %d RPCs, and rpcsByScope %d", len(rpcs), listed)
	}
	guarded := func(over string, send firstReply, m protoreflect.MethodDescriptor) {
		method := string(m.Name())
		level := slices.IndexFunc(rpcsByScope, func(row struct{ scope, methods string }) bool {
			return slices.Contains(strings.Fields(row.methods), method)
		})
		if level < 0 {
			t.Errorf("%s is not in rpcsByScope", method)
			return
		}
		try := func(who string, ctx context.Context, want codes.Code) {
			_, err := tryRPC(ctx, send, m, owned)
			s.wantCode(method+" over "+over+" with "+who, err, want)
		}
		try("no key", ctx, codes.Unauthenticated)
		try("a revoked key", s.as(revoked), codes.Unauthenticated)
		try("an expired key", s.as(expired), codes.Unauthenticated)
		for lower, key := range keys[:level] {
			try("the scope "+rpcsByScope[lower].scope, s.as(key), codes.PermissionDenied)
		}
		try("a key that claims another tenant", metadata.AppendToOutgoingContext(s.as(stranger), "glovebox-tenant", "default"), codes.PermissionDenied)

		has := func(field protoreflect.Name) bool { return m.Input().Fields().ByName(field) != nil }
		// These two name a session, and also use what is the whole tenant's.
		if rpcsByScope[level].scope != "administer" && method != "ForkSession" && method != "LoadImage" && (has("session_id") || has("approval_id") || has("snapshot")) {
			try("another session's key", s.as(elsewhere), codes.NotFound)
		} else if method != "GetServer" && method != "CreateSignInLink" {
			try("a session's key", s.as(bound), codes.PermissionDenied)
		}
		if reply, _ := tryRPC(s.as(elsewhere), send, m, nil); strings.Contains(reply, session.ID) {
			t.Errorf("%s showed another session's key %s", method, reply)
		}
		switch {
		case level == len(keys):
			try("another tenant's key", s.as(stranger), codes.PermissionDenied)
			return
		case has("session_id"), has("snapshot"), has("approval_id"), has("id"), has("name") && strings.HasPrefix(method, "Delete"):
			try("another tenant's key", s.as(stranger), codes.NotFound)
		}
		// With no object named, it sees nothing of the default tenant's.
		reply, _ := tryRPC(s.as(stranger), send, m, nil)
		for _, mark := range owned {
			if strings.Contains(reply, mark) {
				t.Errorf("%s showed another tenant %s", method, reply)
			}
		}
		// The control: the right scope gets past the guard, to a real handler.
		if method != "CreateSession" {
			_, err := tryRPC(s.as(keys[level]), send, m, nil)
			if slices.Contains([]codes.Code{codes.Unauthenticated, codes.PermissionDenied, codes.Unimplemented, codes.Internal}, status.Code(err)) {
				t.Errorf("%s with the scope %s: %v", method, rpcsByScope[level].scope, err)
			}
		}
	}
	for _, m := range rpcs {
		guarded("gRPC", overGRPC(conn), m)
		guarded("HTTP", overHTTP(s.h.Net.Client()), m)
	}
	testCurl(t, s, s.key(), session)

	_, err = v1.NewSessionServiceClient(conn).ListSessions(s.as(keys[3]), &v1.ListSessionsRequest{AllTenants: true})
	s.wantCode("a key's list of every tenant's sessions", err, codes.PermissionDenied)
	attach, err := v1.NewProcessServiceClient(conn).AttachProcess(s.as(keys[0]), &v1.AttachProcessRequest{SessionId: session.ID, Spec: shellSpec("true")})
	s.must(err)
	_, err = attach.Recv()
	s.wantCode("a command from a key that only reads", err, codes.PermissionDenied)
	wantText(t, s.h.MustRun("session", "list", "-q", "--tenant", "stranger"), "")
	wantText(t, s.h.MustRun("session", "list", "-q", "--tenant", "stranger", "--all-tenants"), session.ID)

	// The control for NotFound: all of it is still there for its owner.
	owner := s.as(keys[3])
	_, err = v1.NewSessionServiceClient(conn).UpdatePolicy(s.as(bound), &v1.UpdatePolicyRequest{SessionId: session.ID, Policy: "version: 1\n"})
	s.wantCode("a wider policy from a session's key", err, codes.PermissionDenied)
	_, err = v1.NewApprovalServiceClient(conn).AnswerApproval(s.as(bound), &v1.AnswerApprovalRequest{ApprovalId: approval})
	s.must(err)
	_, err = v1.NewSecretServiceClient(conn).DeleteSecret(owner, &v1.DeleteSecretRequest{Name: name})
	s.must(err)
	_, err = v1.NewKeyServiceClient(conn).RevokeKey(owner, &v1.RevokeKeyRequest{Id: spare.Key.Id})
	s.must(err)
	_, err = v1.NewSnapshotServiceClient(conn).DeleteSnapshot(s.as(bound), &v1.DeleteSnapshotRequest{Snapshot: snapshot})
	s.must(err)
	_, err = v1.NewFileServiceClient(conn).StatFile(s.as(keys[0]), &v1.StatFileRequest{SessionId: session.ID, Path: "/"})
	s.must(err)
	s.kill(session)
}

func TestServeBoundsATenant(t *testing.T) {
	t.Parallel()
	s := newServed(t)
	allow := func(hosts ...string) string {
		return "version: 1\nnetwork:\n  allow: [" + strings.Join(hosts, ", ") + "]\n"
	}
	use, approve, tenant := s.key(), s.key("--scope", "approve"), client.New(s.h.DialGRPC(servedAPI))
	create := func(policy string) (*v1.CreateSessionResponse, error) {
		return tenant.Sessions.CreateSession(s.as(use), &v1.CreateSessionRequest{Spec: &v1.SessionSpec{Policy: policy}})
	}
	s.h.MustRun("tenant", "update", "default", "--max-sessions", "1")
	created, err := create(allow("a.example.com", "b.example.com"))
	s.must(err)
	session := s.api.Session(created.Session.Id)
	update := func(key, policy string) error {
		_, err := tenant.Sessions.UpdatePolicy(s.as(key), &v1.UpdatePolicyRequest{SessionId: session.ID, Policy: policy})
		return err
	}

	_, err = create("")
	s.wantCode("a session over the quota", err, codes.ResourceExhausted)
	if usage := s.h.MustRun("usage", "--json"); !strings.Contains(usage, `"usage":{"sessions":1,"vcpus":1,`) {
		t.Errorf("usage: %s", usage)
	}
	for _, policy := range []string{
		allow("{host: a.example.com, credential: {env: HOME, header: X-Key}}"),
		allow("{host: a.example.com, credential: {file: " + s.h.WriteFile("token", "value") + ", header: X-Key}}"),
		allow("a.example.com") + "  private_ranges: [10.99.1.0/24]\n",
	} {
		_, err = create(policy)
		s.wantCode("create with "+policy, err, codes.PermissionDenied)
		s.wantCode("update to "+policy, update(approve, policy), codes.PermissionDenied)
	}
	s.wantCode("narrowing with use", update(use, allow("a.example.com")), codes.OK)
	s.wantCode("widening with use", update(use, allow("a.example.com", "b.example.com")), codes.PermissionDenied)
	s.wantCode("widening with approve", update(approve, allow("a.example.com", "b.example.com")), codes.OK)
	_, err = tenant.Sessions.UpdatePolicy(s.as(approve), &v1.UpdatePolicyRequest{SessionId: session.ID, PreviousPolicy: new(allow("a.example.com"))})
	s.wantCode("a change to a policy that has changed since", err, codes.Aborted)

	s.h.MustRun("tenant", "update", "default", "--ceiling", s.h.WriteFile("ceiling.yaml", allow("a.example.com")))
	if got := s.sh(session, "for h in a b; do getent hosts $h.example.com >/dev/null && echo $h; done; true"); got != "a\n" {
		t.Errorf("under the new ceiling, the guest resolves %q", got)
	}

	follow, err := tenant.Events.FollowEvents(s.as(use), &v1.FollowEventsRequest{SessionId: session.ID})
	s.must(err)
	_, err = follow.Recv()
	s.must(err)
	s.h.MustRun("key", "revoke", use)
	for err == nil {
		_, err = follow.Recv()
	}
	s.wantCode("an open stream of a revoked key", err, codes.Unauthenticated)
	s.kill(session)
}
