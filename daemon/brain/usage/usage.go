// Package usage adds up model tokens, and prices them.
package usage

import v1 "glovebox/proto/glovebox/v1"

// Total is what budgets and quotas count: every token, cached or not.
func Total(u *v1.TokenUsage) uint64 {
	return u.GetInputTokens() + u.GetOutputTokens() + u.GetCacheReadTokens() + u.GetCacheWriteTokens()
}

// Prompt is the tokens that the model was given, cached or not.
func Prompt(u *v1.TokenUsage) uint64 { return Total(u) - u.GetOutputTokens() }

// Add adds more to sum.
func Add(sum, more *v1.TokenUsage) {
	sum.InputTokens += more.GetInputTokens()
	sum.OutputTokens += more.GetOutputTokens()
	sum.CacheReadTokens += more.GetCacheReadTokens()
	sum.CacheWriteTokens += more.GetCacheWriteTokens()
	sum.CostUsd += more.GetCostUsd()
}

// Price is in US dollars for a million tokens.
type Price struct{ Input, Output, CacheRead, CacheWrite float64 }

// Of returns the cost of some tokens.
func (p Price) Of(u *v1.TokenUsage) float64 {
	return (p.Input*float64(u.GetInputTokens()) + p.Output*float64(u.GetOutputTokens()) +
		p.CacheRead*float64(u.GetCacheReadTokens()) + p.CacheWrite*float64(u.GetCacheWriteTokens())) / 1e6
}
