package api

import (
	"context"

	"glovebox/daemon/fault"
	"glovebox/daemon/session"
	"glovebox/network/policy"
	v1 "glovebox/proto/glovebox/v1"
)

func (s sessionService) UpdatePolicy(ctx context.Context, req *v1.UpdatePolicyRequest) (*v1.UpdatePolicyResponse, error) {
	info, err := s.change(ctx, req.SessionId, func(t *session.Session) error {
		var replaced *policy.Policy
		err := t.SetPolicy(ctx, engineCaller(ctx), req.Policy, func(old, next *policy.Policy) error {
			replaced = old
			switch {
			case req.PreviousPolicy != nil && *req.PreviousPolicy != t.Info().GetSpec().GetPolicy():
				return fault.Conflict.New("the session's policy has changed since it was read: read it again")
			case caller(ctx).Session != "" && !policy.Narrows(old, next):
				return fault.NotAllowed.New("the new policy may allow more than the session's does, and a key for one session can only narrow it")
			case !caller(ctx).Has(v1.Scope_SCOPE_APPROVE) && !policy.Narrows(old, next):
				return fault.NotAllowed.New("the new policy may allow more than the session's does, and the use scope can only narrow it: use a key with the approve scope")
			}
			return nil
		})
		if err != nil {
			return err
		}
		return t.ApplyIndexes(ctx, replaced)
	})
	return &v1.UpdatePolicyResponse{Session: info}, err
}

func (s sessionService) SuggestRule(ctx context.Context, req *v1.SuggestRuleRequest) (*v1.SuggestRuleResponse, error) {
	const name = "the session's policy"
	info, err := s.storedSession(ctx, req.SessionId)
	if err != nil {
		return nil, err
	}
	tenant, err := s.Access.Tenant(ctx, info.Tenant)
	if err != nil {
		return nil, err
	}
	var rules policy.Set
	present := info.Spec.GetPolicy()
	if rules.Session, err = policy.Parse(name, []byte(present)); err == nil && tenant.PolicyCeiling != "" {
		rules.Ceiling, err = policy.Parse("the ceiling", []byte(tenant.PolicyCeiling))
	}
	if err != nil {
		return nil, err
	}
	rule, lifted := rules.Lift(req.Code, req.Host, uint16(req.Port), req.Method, req.Path)
	if rule == "" {
		return &v1.SuggestRuleResponse{Lifted: lifted}, nil
	}
	extended, err := policy.AddSuggested(name, []byte(present), []policy.Entry{{Rule: rule}})
	if err != nil {
		return nil, fault.Invalid.New("%v", err)
	}
	return &v1.SuggestRuleResponse{Rule: rule, Policy: string(extended), PreviousPolicy: present}, nil
}
