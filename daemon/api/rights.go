package api

import (
	"glovebox/daemon/access"
	"glovebox/daemon/fault"
	fleetv1 "glovebox/proto/glovebox/fleet/v1"
	frontv1 "glovebox/proto/glovebox/front/v1"
	v1 "glovebox/proto/glovebox/v1"
)

// right is what a method asks of its caller.
type right struct {
	// public needs no identity at all.
	public   bool
	scope    v1.Scope
	operator bool
	// bound marks a method that a key for one session may call. Its handler finds
	// sessions only through Server.session and Server.storedSession, or calls checkBinding.
	bound bool
	// front marks a method of the front's private link.
	front bool
	// endless marks a call that may never finish by itself.
	endless bool
	// storeOnly marks a method that needs no engine.
	storeOnly bool
	// A replica answers those itself, and passes the others to a host, but for these two marks.
	onReplica, onHost bool
	// repeatable marks a change that a replica may send again when its host stops answering, as it may a read.
	repeatable bool
	// holder marks the methods of a holder pod, which can call no others.
	holder bool
	// unlimited marks a method that stops a session, which a tenant past its rate can still do,
	// or one that only leads to another call.
	unlimited bool
	// scans marks a method that may read many of the store's rows for a small reply. A tenant's
	// take turns, which leaves readers for the key check that every call begins with.
	scans bool
}

var (
	read         = right{scope: v1.Scope_SCOPE_READ}
	use          = right{scope: v1.Scope_SCOPE_USE}
	approve      = right{scope: v1.Scope_SCOPE_APPROVE}
	administer   = right{scope: v1.Scope_SCOPE_ADMINISTER}
	operatorOnly = right{scope: v1.Scope_SCOPE_ADMINISTER, operator: true}
)

func bound(r right) right     { r.bound = true; return r }
func front(r right) right     { r.front = true; return r }
func endless(r right) right   { r.endless = true; return r }
func unlimited(r right) right { r.unlimited = true; return r }
func scans(r right) right     { r.scans = true; return r }
func onReplica(r right) right { r.onReplica = true; return r }
func onHost(r right) right    { r.onHost = true; return r }
func again(r right) right     { r.repeatable = true; return r }
func storeOnly(r right) right { r.storeOnly = true; return r }

// rights is the whole of authorization by method. One that is absent is refused
// to everyone. Handlers add only ownership, and what widens a policy or starts a process.
var rights = map[string]right{
	v1.SessionService_CreateSession_FullMethodName:   use,
	v1.SessionService_GetSession_FullMethodName:      onReplica(bound(read)),
	v1.SessionService_ListSessions_FullMethodName:    onReplica(scans(read)),
	v1.SessionService_GetSessionStats_FullMethodName: bound(scans(read)),
	v1.SessionService_ExtendSession_FullMethodName:   bound(use),
	v1.SessionService_KillSession_FullMethodName:     again(bound(unlimited(use))),
	v1.SessionService_UpdatePolicy_FullMethodName:    bound(use),
	v1.SessionService_SuggestRule_FullMethodName:     onReplica(bound(scans(read))),
	v1.SessionService_PauseSession_FullMethodName:    again(bound(unlimited(use))),
	v1.SessionService_ResumeSession_FullMethodName:   bound(use),
	v1.SessionService_ForkSession_FullMethodName:     use,
	v1.SessionService_DiffSession_FullMethodName:     bound(read),
	v1.SessionService_WatchSessions_FullMethodName:   onReplica(endless(read)),
	v1.SessionService_StartService_FullMethodName:    bound(endless(use)),
	v1.SessionService_ForwardPort_FullMethodName:     bound(endless(use)),

	v1.SnapshotService_CreateSnapshot_FullMethodName: bound(use),
	v1.SnapshotService_GetSnapshot_FullMethodName:    bound(storeOnly(read)),
	v1.SnapshotService_ListSnapshots_FullMethodName:  bound(scans(storeOnly(read))),
	v1.SnapshotService_DeleteSnapshot_FullMethodName: bound(storeOnly(use)),
	v1.SnapshotService_RewindSession_FullMethodName:  bound(use),

	v1.LinkService_CreateLink_FullMethodName: bound(use),
	v1.LinkService_ListLinks_FullMethodName:  bound(read),
	v1.LinkService_DeleteLink_FullMethodName: bound(use),

	v1.ProcessService_StartProcess_FullMethodName:   again(bound(use)),
	v1.ProcessService_AttachProcess_FullMethodName:  bound(endless(read)),
	v1.ProcessService_WriteStdin_FullMethodName:     bound(endless(use)),
	v1.ProcessService_SignalProcess_FullMethodName:  bound(use),
	v1.ProcessService_ResizeTerminal_FullMethodName: bound(use),
	v1.ProcessService_ListProcesses_FullMethodName:  bound(read),

	v1.FileService_ReadFile_FullMethodName:      bound(read),
	v1.FileService_WriteFile_FullMethodName:     bound(use),
	v1.FileService_StatFile_FullMethodName:      bound(read),
	v1.FileService_ListFiles_FullMethodName:     bound(read),
	v1.FileService_RemoveFile_FullMethodName:    bound(use),
	v1.FileService_MakeDirectory_FullMethodName: bound(use),
	v1.FileService_RenameFile_FullMethodName:    bound(use),
	v1.FileService_WatchFiles_FullMethodName:    bound(endless(read)),
	v1.FileService_ImportArchive_FullMethodName: bound(use),
	v1.FileService_ExportArchive_FullMethodName: bound(read),

	v1.EventService_ListEvents_FullMethodName:   bound(storeOnly(read)),
	v1.EventService_FollowEvents_FullMethodName: bound(storeOnly(endless(read))),

	v1.ApprovalService_ListApprovals_FullMethodName:  onReplica(bound(read)),
	v1.ApprovalService_AnswerApproval_FullMethodName: bound(approve),

	v1.AgentService_StartTask_FullMethodName:      bound(use),
	v1.AgentService_ReleaseTools_FullMethodName:   bound(use),
	v1.AgentService_SendMessage_FullMethodName:    bound(use),
	v1.AgentService_InterruptTask_FullMethodName:  bound(use),
	v1.AgentService_GetWaitingCall_FullMethodName: bound(read),
	v1.AgentService_AnswerCall_FullMethodName:     bound(use),
	v1.AgentService_CallTool_FullMethodName:       again(bound(endless(use))),

	v1.ImageService_ListImages_FullMethodName:  storeOnly(read),
	v1.ImageService_PullImage_FullMethodName:   onHost(storeOnly(administer)),
	v1.ImageService_ImportImage_FullMethodName: onHost(storeOnly(administer)),
	v1.ImageService_CommitImage_FullMethodName: administer,
	v1.ImageService_BuildImage_FullMethodName:  endless(administer),
	v1.ImageService_ListBuilds_FullMethodName:  storeOnly(administer),
	v1.ImageService_GetBuild_FullMethodName:    storeOnly(administer),
	v1.ImageService_LoadImage_FullMethodName:   endless(use),
	v1.ImageService_DeleteImage_FullMethodName: storeOnly(administer),

	v1.SecretService_ListSecrets_FullMethodName:  storeOnly(use),
	v1.SecretService_SetSecret_FullMethodName:    storeOnly(administer),
	v1.SecretService_DeleteSecret_FullMethodName: storeOnly(administer),

	v1.WebhookService_CreateWebhook_FullMethodName: storeOnly(administer),
	v1.WebhookService_ListWebhooks_FullMethodName:  storeOnly(administer),
	v1.WebhookService_DeleteWebhook_FullMethodName: storeOnly(administer),

	v1.KeyService_CreateKey_FullMethodName:        storeOnly(administer),
	v1.KeyService_ListKeys_FullMethodName:         storeOnly(administer),
	v1.KeyService_RevokeKey_FullMethodName:        storeOnly(administer),
	v1.KeyService_CreateSignInLink_FullMethodName: onReplica(bound(read)),

	v1.TenantService_CreateTenant_FullMethodName: storeOnly(operatorOnly),
	v1.TenantService_GetTenant_FullMethodName:    storeOnly(operatorOnly),
	v1.TenantService_UpdateTenant_FullMethodName: storeOnly(operatorOnly),
	v1.TenantService_ListTenants_FullMethodName:  storeOnly(operatorOnly),
	v1.TenantService_DeleteTenant_FullMethodName: storeOnly(operatorOnly),

	v1.ServerService_GetServer_FullMethodName:        bound(storeOnly(read)),
	v1.ServerService_GetDefaultPolicy_FullMethodName: storeOnly(read),
	v1.ServerService_GetUsage_FullMethodName:         scans(storeOnly(read)),
	v1.ServerService_ListTokenUsage_FullMethodName:   scans(storeOnly(read)),
	v1.ServerService_ListMachineUsage_FullMethodName: scans(storeOnly(read)),
	v1.ServerService_Drain_FullMethodName:            onReplica(operatorOnly),

	v1.HostService_ListHosts_FullMethodName:    scans(storeOnly(administer)),
	v1.HostService_CordonHost_FullMethodName:   storeOnly(operatorOnly),
	v1.HostService_UncordonHost_FullMethodName: storeOnly(operatorOnly),
	v1.HostService_DrainHost_FullMethodName:    endless(storeOnly(operatorOnly)),

	fleetv1.HolderService_Hold_FullMethodName:    {holder: true},
	fleetv1.HolderService_Release_FullMethodName: endless(right{holder: true}),

	frontv1.FrontService_GetCertificate_FullMethodName:  onReplica(front(right{public: true})),
	frontv1.FrontService_GetMetrics_FullMethodName:      onReplica(front(right{public: true})),
	frontv1.FrontService_FindSigner_FullMethodName:      front(storeOnly(right{public: true})),
	frontv1.FrontService_SignIn_FullMethodName:          onReplica(front(right{public: true})),
	frontv1.FrontService_SignOut_FullMethodName:         onReplica(front(right{public: true})),
	frontv1.FrontService_FindLink_FullMethodName:        again(front(right{public: true})),
	frontv1.FrontService_Visit_FullMethodName:           front(endless(right{public: true})),
	frontv1.FrontService_ListReplicas_FullMethodName:    onReplica(front(right{public: true})),
	frontv1.FrontService_Relay_FullMethodName:           onReplica(front(endless(right{public: true}))),
	frontv1.FrontService_GetCaller_FullMethodName:       front(bound(unlimited(storeOnly(read)))),
	frontv1.FrontService_GetSandboxToken_FullMethodName: front(bound(storeOnly(read))),
	frontv1.FrontService_GetPauseWish_FullMethodName:    front(bound(storeOnly(read))),
	frontv1.FrontService_SetPauseWish_FullMethodName:    front(bound(storeOnly(use))),

	// Load balancers' probes carry no key.
	"/grpc.health.v1.Health/Check": {public: true, storeOnly: true},
	"/grpc.health.v1.Health/List":  storeOnly(read),
	"/grpc.health.v1.Health/Watch": storeOnly(endless(read)),

	"/grpc.reflection.v1.ServerReflection/ServerReflectionInfo":      bound(storeOnly(endless(read))),
	"/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo": bound(storeOnly(endless(read))),
}

func (r right) permits(who access.Identity) error {
	switch {
	case r.operator && !who.Operator:
		return fault.NotAllowed.New("only the operator can do this: run it as root on the daemon's host, with no API key")
	case who.Session != "" && !r.bound:
		return fault.NotAllowed.New("%s is for session %s alone, and this call is about the whole tenant", who.Name, who.Session)
	case !who.Has(r.scope):
		return fault.NotAllowed.New("this needs the %s scope and %s has %s: see `glovebox key create --scope %[1]s`",
			access.ScopeName(r.scope), who.Name, access.ScopeName(who.Scope))
	}
	return nil
}
