package routes

import (
	"errors"
	"fmt"
	"slices"

	"github.com/allocrouter/allocrouter/internal/target"
	"github.com/allocrouter/allocrouter/internal/wire"
	"github.com/allocrouter/allocrouter/mtls"
	"github.com/allocrouter/allocrouter/policy"
)

var errNoLocal = errors.New("it has no allocationEndpoints, which means the local cluster, " +
	"and the router has no local allocator (fix: add endpoints, or give the router one)")

// inputs is the latest from each source. One goroutine owns it.
type inputs struct {
	policies       policy.Update
	secrets, local credentials
}

type credentials struct {
	keyring  target.Keyring
	problems []error
	stale    error
}

func (c *credentials) set(update mtls.Update) {
	c.problems = slices.Concat(update.Problems, target.SetSecrets(&c.keyring, update.Secrets, update.Problems))
	c.stale = update.Stale
}

// compile joins the policies with their Secrets. An invalid policy is left out.
// One that only lacks credentials keeps its place, so that errors can name it.
func (f *Follower) compile(in *inputs) *Snapshot {
	usable, invalid := target.Usable(in.policies.Policies, f.config.Namespace)
	next := &Snapshot{
		Problems: slices.Concat(in.policies.Problems, in.secrets.problems, in.local.problems, invalid),
		Stale:    errors.Join(in.policies.Stale, in.secrets.stale, in.local.stale),
		byID:     make(map[policyID]*Route, len(usable)),
	}
	localErr := errNoLocal
	if local := f.config.Local; local.Client != nil || local.Address != "" {
		next.Local = &Route{Policy: local.policy()}
		for _, problem := range next.Local.join(&in.local.keyring) {
			next.Problems = append(next.Problems, fmt.Errorf("the local allocator: %w", problem))
		}
		localErr = next.Local.Err
	}
	for _, p := range usable {
		route := &Route{Policy: p}
		problems := route.join(&in.secrets.keyring)
		if len(p.Endpoints) == 0 && localErr != nil {
			route.Err = localErr
			problems = append(problems, localErr)
		}
		for _, problem := range problems {
			next.Problems = append(next.Problems, target.Problem(p, problem))
		}
		next.Routes = append(next.Routes, route)
		next.byID[route.id()] = route
	}
	return next
}

// join gives the route its targets, and returns what is wrong with them.
func (r *Route) join(keyring *target.Keyring) (problems []error) {
	r.targets, r.Err = keyring.Targets(r.Policy)
	if r.Err != nil {
		return []error{r.Err}
	}
	return keyring.Warnings(r.Policy)
}

func (l Local) policy() policy.Policy {
	p := policy.Policy{Name: wire.LocalSource, TLS: l.TLS}
	if l.Address != "" {
		p.Endpoints = []string{l.Address}
	}
	return p
}

func (s *Snapshot) losesSecretSince(previous *Snapshot) bool {
	return slices.ContainsFunc(s.Routes, func(now *Route) bool {
		before := previous.byID[now.id()]
		return errors.Is(now.Err, target.ErrNoSecret) && (before == nil || before.Err == nil)
	})
}
