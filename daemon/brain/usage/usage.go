// Package usage adds up model tokens.
package usage

import v1 "glovebox/proto/glovebox/v1"

// Total is what budgets and quotas count: every token, cached or not.
func Total(u *v1.TokenUsage) uint64 {
	return u.GetInputTokens() + u.GetOutputTokens() + u.GetCacheReadTokens() + u.GetCacheWriteTokens()
}

// Add adds more to sum.
func Add(sum, more *v1.TokenUsage) {
	sum.InputTokens += more.GetInputTokens()
	sum.OutputTokens += more.GetOutputTokens()
	sum.CacheReadTokens += more.GetCacheReadTokens()
	sum.CacheWriteTokens += more.GetCacheWriteTokens()
}
