package api

import (
	"glovebox/daemon/access"
	"glovebox/daemon/fault"
	v1 "glovebox/proto/glovebox/v1"
)

// right is what a method asks of its caller.
type right struct {
	// public needs no identity at all.
	public   bool
	scope    v1.Scope
	operator bool
	// endless marks a call that may never finish by itself.
	endless bool
	// storeOnly marks a method that needs no engine.
	storeOnly bool
	// unlimited marks a method that stops a session, which a tenant past its rate can still do.
	unlimited bool
}

var (
	use          = right{scope: v1.Scope_SCOPE_USE}
	approve      = right{scope: v1.Scope_SCOPE_APPROVE}
	administer   = right{scope: v1.Scope_SCOPE_ADMINISTER}
	operatorOnly = right{scope: v1.Scope_SCOPE_ADMINISTER, operator: true}
)

func endless(r right) right   { r.endless = true; return r }
func unlimited(r right) right { r.unlimited = true; return r }
func storeOnly(r right) right { r.storeOnly = true; return r }

// rights is the whole of authorization by method. One that is absent is refused
// to everyone. Handlers add only ownership, and the rule on widening a policy.
var rights = map[string]right{
	v1.SessionService_CreateSession_FullMethodName: use,
	v1.SessionService_GetSession_FullMethodName:    use,
	v1.SessionService_ListSessions_FullMethodName:  use,
	v1.SessionService_ExtendSession_FullMethodName: use,
	v1.SessionService_KillSession_FullMethodName:   unlimited(use),
	v1.SessionService_UpdatePolicy_FullMethodName:  use,
	v1.SessionService_PauseSession_FullMethodName:  unlimited(use),
	v1.SessionService_ResumeSession_FullMethodName: use,
	v1.SessionService_ForkSession_FullMethodName:   use,
	v1.SessionService_DiffSession_FullMethodName:   use,
	v1.SessionService_WatchSessions_FullMethodName: endless(use),
	v1.SessionService_ForwardPort_FullMethodName:   endless(use),

	v1.ProcessService_StartProcess_FullMethodName:   use,
	v1.ProcessService_AttachProcess_FullMethodName:  endless(use),
	v1.ProcessService_WriteStdin_FullMethodName:     endless(use),
	v1.ProcessService_SignalProcess_FullMethodName:  use,
	v1.ProcessService_ResizeTerminal_FullMethodName: use,
	v1.ProcessService_ListProcesses_FullMethodName:  use,

	v1.FileService_ReadFile_FullMethodName:      use,
	v1.FileService_WriteFile_FullMethodName:     use,
	v1.FileService_StatFile_FullMethodName:      use,
	v1.FileService_ListFiles_FullMethodName:     use,
	v1.FileService_RemoveFile_FullMethodName:    use,
	v1.FileService_MakeDirectory_FullMethodName: use,
	v1.FileService_RenameFile_FullMethodName:    use,
	v1.FileService_WatchFiles_FullMethodName:    endless(use),
	v1.FileService_ImportArchive_FullMethodName: use,
	v1.FileService_ExportArchive_FullMethodName: use,

	v1.EventService_ListEvents_FullMethodName:   storeOnly(use),
	v1.EventService_FollowEvents_FullMethodName: storeOnly(endless(use)),

	v1.ApprovalService_ListApprovals_FullMethodName:  use,
	v1.ApprovalService_AnswerApproval_FullMethodName: approve,

	v1.AgentService_StartTask_FullMethodName:     use,
	v1.AgentService_ReleaseTools_FullMethodName:  use,
	v1.AgentService_SendMessage_FullMethodName:   use,
	v1.AgentService_InterruptTask_FullMethodName: use,
	v1.AgentService_CallTool_FullMethodName:      endless(use),

	v1.ImageService_ListImages_FullMethodName:  storeOnly(use),
	v1.ImageService_PullImage_FullMethodName:   storeOnly(administer),
	v1.ImageService_ImportImage_FullMethodName: storeOnly(administer),
	v1.ImageService_CommitImage_FullMethodName: administer,
	v1.ImageService_DeleteImage_FullMethodName: storeOnly(administer),

	v1.SecretService_ListSecrets_FullMethodName:  storeOnly(use),
	v1.SecretService_SetSecret_FullMethodName:    storeOnly(administer),
	v1.SecretService_DeleteSecret_FullMethodName: storeOnly(administer),

	v1.KeyService_CreateKey_FullMethodName: storeOnly(administer),
	v1.KeyService_ListKeys_FullMethodName:  storeOnly(administer),
	v1.KeyService_RevokeKey_FullMethodName: storeOnly(administer),

	v1.TenantService_CreateTenant_FullMethodName: storeOnly(operatorOnly),
	v1.TenantService_GetTenant_FullMethodName:    storeOnly(operatorOnly),
	v1.TenantService_UpdateTenant_FullMethodName: storeOnly(operatorOnly),
	v1.TenantService_ListTenants_FullMethodName:  storeOnly(operatorOnly),
	v1.TenantService_DeleteTenant_FullMethodName: storeOnly(operatorOnly),

	v1.ServerService_GetServer_FullMethodName:      storeOnly(use),
	v1.ServerService_GetUsage_FullMethodName:       storeOnly(use),
	v1.ServerService_ListTokenUsage_FullMethodName: storeOnly(use),
	v1.ServerService_Drain_FullMethodName:          operatorOnly,

	// Load balancers' probes carry no key.
	"/grpc.health.v1.Health/Check": {public: true, storeOnly: true},
	"/grpc.health.v1.Health/List":  storeOnly(use),
	"/grpc.health.v1.Health/Watch": storeOnly(endless(use)),

	"/grpc.reflection.v1.ServerReflection/ServerReflectionInfo":      storeOnly(endless(use)),
	"/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo": storeOnly(endless(use)),
}

func (r right) permits(who access.Identity) error {
	switch {
	case r.operator && !who.Operator:
		return fault.NotAllowed.New("only the operator can do this: run it as root on the daemon's host, with no API key")
	case who.Scope < r.scope:
		return fault.NotAllowed.New("this needs the %s scope and %s has %s: see `glovebox key create --scope %[1]s`",
			access.ScopeName(r.scope), who.Name, access.ScopeName(who.Scope))
	}
	return nil
}
