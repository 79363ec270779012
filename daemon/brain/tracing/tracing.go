// Package tracing exports agents' runs as OpenTelemetry traces, with the names of its
// conventions for generative AI. A span is made when its step ends, and a trace's ids come
// from its run's, so a run is one trace through restarts of the daemon.
package tracing

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"glovebox/daemon/brain/toolset"
	"glovebox/daemon/brain/usage"
	"glovebox/internal/text"
	"glovebox/internal/version"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	maxContent   = 16 << 10
	closeTimeout = 5 * time.Second
)

// Tracer is off when it is nil.
type Tracer struct {
	provider *sdk.TracerProvider
	content  bool
	logger   hclog.Logger
}

// Open returns nil for no endpoint, which is the base URL of an OTLP/HTTP receiver.
func Open(ctx context.Context, endpoint string, content bool, logger hclog.Logger) (*Tracer, error) {
	if endpoint == "" {
		return nil, nil
	}
	const path = "/v1/traces"
	exporter, err := otlptracehttp.New(ctx, otlptracehttp.WithEndpointURL(strings.TrimSuffix(strings.TrimSuffix(endpoint, "/"), path)+path))
	if err != nil {
		return nil, fmt.Errorf("start tracing: %w", err)
	}
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { logger.Warn("spans were not exported", "error", err) }))
	service := resource.NewSchemaless(attribute.String("service.name", "glovebox"), attribute.String("service.version", version.Version))
	return &Tracer{sdk.NewTracerProvider(sdk.WithBatcher(exporter), sdk.WithResource(service), sdk.WithIDGenerator(ids{})), content, logger}, nil
}

// Close exports what it can in a few seconds.
func (t *Tracer) Close() error {
	if t != nil {
		ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
		defer cancel()
		if err := t.provider.Shutdown(ctx); err != nil {
			t.logger.Warn("the last spans were not exported", "error", err)
		}
	}
	return nil
}

// Run is what a step belongs to.
type Run struct {
	ID, Session, Tenant, Model string
	Start                      time.Time
}

// Step records a step that began at start, if it is one that has a span. call is a result's.
func (t *Tracer) Step(run Run, start time.Time, step *v1.AgentEvent, call *v1.ToolCall) {
	if t == nil {
		return
	}
	vendor, model, _ := strings.Cut(run.Model, ":")
	s := span{kind: trace.SpanKindInternal}
	switch turn, result, end := step.GetModelTurn(), step.GetToolResult(), step.GetRunEnded(); {
	case turn != nil:
		s.chat(vendor, model, turn.GetUsage())
		s.attributes = append(s.attributes, attribute.StringSlice("gen_ai.response.finish_reasons", []string{text.Clip(turn.GetStopReason(), 100)}))
		s.content = map[string]string{"gen_ai.output.messages": message(turn.GetText())}
	case step.GetSummary() != nil:
		s.chat(vendor, model, step.GetSummary().GetUsage())
		s.attributes = append(s.attributes, attribute.Bool("glovebox.summary", true))
		s.content = map[string]string{"gen_ai.output.messages": message(step.GetSummary().GetText())}
	case result != nil:
		tool := text.Clip(call.GetTool(), 100)
		s.operation, s.subject, s.failed = "execute_tool", tool, result.GetIsError()
		s.attributes = []attribute.KeyValue{attribute.String("gen_ai.tool.name", tool), attribute.String("gen_ai.tool.call.id", text.Clip(call.GetId(), 200))}
		s.content = map[string]string{"gen_ai.tool.call.arguments": text.Excerpt(call.GetInput(), maxContent), "gen_ai.tool.call.result": text.Excerpt(result.GetOutput(), maxContent)}
	case end != nil:
		s.operation, s.subject, s.failed, start = "invoke_agent", "glovebox", end.GetReason() != v1.RunEndReason_RUN_END_REASON_FINISHED, run.Start
		s.attributes = append(counts(end.GetUsage()), attribute.String("glovebox.run.id", run.ID), attribute.String("glovebox.run.end", end.GetReason().String()))
		s.content, s.isRoot = map[string]string{"gen_ai.output.messages": message(end.GetAnswer())}, true
	default:
		return
	}
	t.record(run, start, s)
}

type span struct {
	operation, subject string
	kind               trace.SpanKind
	failed, isRoot     bool
	attributes         []attribute.KeyValue
	content            map[string]string
}

func (s *span) chat(vendor, model string, used *v1.TokenUsage) {
	s.operation, s.subject, s.kind = "chat", model, trace.SpanKindClient
	s.attributes = append(counts(used), attribute.String("gen_ai.provider.name", strings.TrimSuffix(vendor, "-responses")), attribute.String("gen_ai.request.model", model))
}

func counts(u *v1.TokenUsage) []attribute.KeyValue {
	return []attribute.KeyValue{
		attribute.Int64("gen_ai.usage.input_tokens", int64(usage.Prompt(u))), attribute.Int64("gen_ai.usage.output_tokens", int64(u.GetOutputTokens())),
		attribute.Int64("gen_ai.usage.cache_read.input_tokens", int64(u.GetCacheReadTokens())), attribute.Float64("glovebox.cost_usd", u.GetCostUsd()),
	}
}

func message(said string) string {
	return `[{"role":"assistant","parts":[{"type":"text","content":` + toolset.JSON(text.Excerpt(said, maxContent)) + `}]}]`
}

func (t *Tracer) record(run Run, start time.Time, s span) {
	sum := sha256.Sum256([]byte(run.Session + " " + run.ID))
	root := trace.SpanContextConfig{TraceID: trace.TraceID(sum[:16]), SpanID: trace.SpanID(sum[16:24]), TraceFlags: trace.FlagsSampled}
	ctx := trace.ContextWithSpanContext(context.Background(), trace.NewSpanContext(root))
	if s.isRoot {
		ctx = context.WithValue(context.Background(), ids{}, root)
	}
	attributes := append(s.attributes, attribute.String("gen_ai.operation.name", s.operation),
		attribute.String("gen_ai.conversation.id", run.Session), attribute.String("glovebox.tenant", run.Tenant))
	for name, said := range s.content {
		if t.content {
			attributes = append(attributes, attribute.String(name, said))
		}
	}
	_, made := t.provider.Tracer("glovebox").Start(ctx, s.operation+" "+s.subject, trace.WithTimestamp(start), trace.WithSpanKind(s.kind), trace.WithAttributes(attributes...))
	if s.failed {
		made.SetStatus(codes.Error, "")
	}
	made.End()
}

// ids gives a run's own span the ids that its children already name. It is their key in a context too.
type ids struct{}

func (ids) NewIDs(ctx context.Context) (trace.TraceID, trace.SpanID) {
	root := ctx.Value(ids{}).(trace.SpanContextConfig)
	return root.TraceID, root.SpanID
}

func (ids) NewSpanID(context.Context, trace.TraceID) (id trace.SpanID) {
	rand.Read(id[:])
	return id
}
