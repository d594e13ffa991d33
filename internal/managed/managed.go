// Package managed tells a provider, through Start's context, that a manager runs it.
package managed

import "context"

type key struct{}

// Mark returns the context for a provider that was given to livecert.AddToManager.
func Mark[P any](ctx context.Context, provider P) context.Context {
	return context.WithValue(ctx, key{}, provider)
}

// Provider returns the provider of [Mark], if there is one and it is a P. It
// may be one around the caller.
func Provider[P any](ctx context.Context) (P, bool) {
	provider, ok := ctx.Value(key{}).(P)
	return provider, ok
}
