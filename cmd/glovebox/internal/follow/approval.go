package follow

import (
	"context"
	"fmt"
	"strings"
	"sync"

	"glovebox/cmd/glovebox/internal/console"
	"glovebox/cmd/glovebox/internal/describe"
	"glovebox/cmd/glovebox/internal/output"
	"glovebox/internal/client"
	"glovebox/internal/termsafe"
	v1 "glovebox/proto/glovebox/v1"
)

// An asker puts a session's approvals to the person at the terminal, one at a time.
type asker struct {
	session client.Session
	screen  *console.Console
	ctx     context.Context
	cancel  context.CancelFunc
	// asking is held from a question until its answer has been sent.
	asking sync.Mutex
}

func newAsker(ctx context.Context, s client.Session, screen *console.Console) *asker {
	a := &asker{session: s, screen: screen}
	a.ctx, a.cancel = context.WithCancel(ctx)
	return a
}

// observe never blocks.
func (a *asker) observe(event *v1.Event) {
	if approval := event.GetApprovalRequested(); approval != nil && a.screen.Keyboard != nil {
		go a.ask(approval, event.Offset)
	}
}

// stop returns once no question is on the screen.
func (a *asker) stop() {
	a.cancel()
	a.asking.Lock()
	defer a.asking.Unlock()
}

func (a *asker) ask(approval *v1.Approval, offset uint64) {
	ctx, withdraw := context.WithCancel(a.ctx)
	defer withdraw()
	// The question has its own stream, since the main one waits to print while it is open.
	go func() {
		defer withdraw()
		_ = a.session.Follow(ctx, offset, func(event *v1.Event) error {
			if event.GetApprovalAnswered().GetApprovalId() == approval.Id {
				withdraw()
			}
			return nil
		}, "approval_answered")
	}()
	a.asking.Lock()
	defer a.asking.Unlock()
	if !a.stillOpen(ctx, approval.Id) {
		return
	}
	answer := a.read(ctx, approval)
	if ctx.Err() != nil {
		return
	}
	err := a.session.Retry(a.ctx, func() error {
		_, err := a.session.Approvals.AnswerApproval(a.ctx, answer)
		return err
	})
	if err != nil && a.ctx.Err() == nil {
		output.Notef("the answer was not taken: %s", client.Message(err))
	}
}

func (a *asker) stillOpen(ctx context.Context, id string) bool {
	list, err := a.session.Approvals.ListApprovals(ctx, &v1.ListApprovalsRequest{SessionId: a.session.ID})
	for _, open := range list.GetApprovals() {
		if open.Id == id {
			return true
		}
	}
	return err != nil && ctx.Err() == nil
}

func (a *asker) read(ctx context.Context, approval *v1.Approval) *v1.AnswerApprovalRequest {
	defer a.screen.Hold()()
	answer := &v1.AnswerApprovalRequest{ApprovalId: approval.Id, Scope: v1.ApprovalScope_APPROVAL_SCOPE_CALL}
	// The subject is shown whole: what is cut could be what matters.
	question := fmt.Sprintf("\nglovebox: the guest wants to %s (rule %s)\n", termsafe.Line(describe.Approval(approval)), termsafe.Line(approval.Rule))
	for {
		line, err := a.screen.Keyboard.Ask(ctx, question+"Allow it? [y]es, this once; for the [s]ession; [N]o: ")
		if err != nil {
			return answer
		}
		switch strings.ToLower(line) {
		case "s", "session":
			answer.Scope = v1.ApprovalScope_APPROVAL_SCOPE_SESSION
			fallthrough
		case "y", "yes":
			answer.Allow = true
			return answer
		case "", "n", "no":
			return answer
		}
		question = ""
	}
}
