// Package managed tells a provider, through Start's context, that a manager runs it.
package managed

import "context"

type key struct{}

// Mark returns a context for which [Is] is true.
func Mark(ctx context.Context) context.Context { return context.WithValue(ctx, key{}, key{}) }

// Is says whether ctx comes from livecert.AddToManager.
func Is(ctx context.Context) bool { return ctx.Value(key{}) != nil }
