package wire

import "context"

type scopeKey struct{}

// WithScope says whose call this is. The in-process allocator lets a scope reach only the allocations that were made under it.
func WithScope(ctx context.Context, scope string) context.Context {
	return context.WithValue(ctx, scopeKey{}, scope)
}

// ScopeOf returns what WithScope was given. With none it returns "", which reaches every allocation.
func ScopeOf(ctx context.Context) string {
	scope, _ := ctx.Value(scopeKey{}).(string)
	return scope
}
