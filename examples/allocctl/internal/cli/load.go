package cli

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/allocrouter/allocrouter/mtls"
	"github.com/allocrouter/allocrouter/policy"
)

const (
	defaultNamespace = "default"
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
func loadPolicies(ctx context.Context, source policy.Source) (policies []policy.Policy, problems []string, err error) {
	update, err := first(ctx, source.Watch)
	problems = messages(update.Problems)
	seen := map[[2]string]bool{}
	for _, p := range update.Policies {
		p.Namespace = cmp.Or(p.Namespace, defaultNamespace)
		id := [2]string{p.Namespace, p.Name}
		if seen[id] {
			problems = append(problems, fmt.Sprintf("policy %q is defined twice; the second is left out", qualified(p)))
			continue
		}
		seen[id], policies = true, append(policies, p)
	}
	return policies, problems, err
}

func qualified(p policy.Policy) string { return p.Namespace + "/" + p.Name }

func messages(errs []error) []string {
	texts := make([]string, len(errs))
	for i, err := range errs {
		texts[i] = err.Error()
	}
	return texts
}
