package policy

import (
	"context"
	"slices"
)

// Source supplies policies and their changes.
type Source interface {
	// Watch calls update with the whole set, once at the start and again after
	// every change, one call at a time, until ctx ends. It returns an error
	// only when it cannot get a first set. A source that will not change again
	// may return nil early.
	Watch(ctx context.Context, update func(Update)) error
}

// Update is the state of a Source. The receiver keeps it, so the source must
// not change it afterwards.
type Update struct {
	// Policies is the whole set in force.
	Policies []Policy
	// Problems says what was left out, or kept at its last good version, and why.
	Problems []error
	// Stale is why Policies may be out of date. It is nil while all is well.
	Stale error
}

// Static returns a Source of policies that never change.
func Static(policies ...Policy) Source { return static(slices.Clone(policies)) }

type static []Policy

func (s static) Watch(_ context.Context, update func(Update)) error {
	update(Update{Policies: s})
	return nil
}
