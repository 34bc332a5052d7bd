package cli

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/allocrouter/allocrouter/internal/target"
	"github.com/allocrouter/allocrouter/mtls"
	"github.com/allocrouter/allocrouter/policy"
)

const (
	defaultNamespace = target.DefaultNamespace
	loadTimeout      = 30 * time.Second
)

// first returns what a source holds now.
func first[U policy.Update | mtls.Update](ctx context.Context, watch func(context.Context, func(U)) error) (U, error) {
	ctx, cancel := context.WithTimeout(ctx, loadTimeout)
	defer cancel()
	var got *U
	err := watch(ctx, func(update U) {
		got = cmp.Or(got, &update)
		cancel()
	})
	if got == nil {
		return *new(U), cmp.Or(err, ctx.Err())
	}
	return *got, nil
}

// loadPolicies returns the policies that a router would use, and what is wrong with the rest.
func loadPolicies(ctx context.Context, source policy.Source) (policies []policy.Policy, problems []error, err error) {
	update, err := first(ctx, source.Watch)
	policies, invalid := target.Usable(update.Policies, defaultNamespace)
	return policies, slices.Concat(update.Problems, invalid), err
}

func qualified(p policy.Policy) string { return p.Namespace + "/" + p.Name }

func messages(errs []error) []string {
	texts := make([]string, len(errs))
	for i, err := range errs {
		texts[i] = err.Error()
	}
	return texts
}
