package allocator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/allocrouter/allocrouter/internal/target"
	"github.com/allocrouter/allocrouter/mtls"
	"github.com/allocrouter/allocrouter/policy"
)

// secretGrace is how long a change that leaves a policy without its Secret is
// held back. One edit often changes both, and the two sources report apart.
const secretGrace = 300 * time.Millisecond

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
	c.problems, c.stale = slices.Concat(update.Problems, c.keyring.Set(update.Secrets)), update.Stale
}

// follow installs the first snapshot, and then one for each change until the router closes.
func (r *Router) follow(ctx context.Context, policies policy.Source, secrets mtls.Source) error {
	if policies == nil {
		return errors.New("the policy source is nil")
	}
	var in inputs
	changes := make(chan func())
	starts := []<-chan error{
		watch(r, "policies", policies.Watch, changes, func(update policy.Update) { in.policies = update }),
		watch(r, "credentials", orNoSecrets(secrets).Watch, changes, in.secrets.set),
		watch(r, "the local allocator's credentials", orNoSecrets(r.config.localCredentials).Watch, changes, in.local.set),
	}
	for len(starts) > 0 {
		select {
		case change := <-changes:
			change()
		case err := <-starts[0]:
			if starts = starts[1:]; err != nil {
				return err
			}
		case <-ctx.Done():
			return fmt.Errorf("waiting for policies and credentials: %w", ctx.Err())
		}
	}
	first := r.compile(&in)
	if len(first.routes) == 0 && len(first.problems) > 0 {
		return fmt.Errorf("no usable policy: %w", errors.Join(first.problems...))
	}
	r.announce(first)
	r.install(first)
	r.watchers.Go(func() { r.reload(&in, changes) })
	return nil
}

func orNoSecrets(source mtls.Source) mtls.Source {
	if source == nil {
		return mtls.Static()
	}
	return source
}

// watch runs a source and passes its updates to whoever receives from changes.
// The returned channel gets nil after the first, or why there will be none.
func watch[Update any](r *Router, what string, run func(context.Context, func(Update)) error, changes chan<- func(), take func(Update)) <-chan error {
	started := make(chan error, 2)
	r.watchers.Go(func() {
		updated := false
		err := run(r.lifetime, func(update Update) {
			select {
			case changes <- func() { take(update) }:
			case <-r.lifetime.Done():
			}
			if !updated {
				updated = true
				started <- nil
			}
		})
		if !updated {
			started <- fmt.Errorf("reading %s: %w", what, cmp.Or(err, errors.New("the source ended without an update")))
		} else if err != nil && r.lifetime.Err() == nil {
			r.config.logger.Error("no longer watching "+what+"; the last ones stay in force", "error", err)
		}
	})
	return started
}

func (r *Router) reload(in *inputs, changes <-chan func()) {
	var grace <-chan time.Time
	for {
		overdue := false
		select {
		case change := <-changes:
			change()
		case <-grace:
			overdue = true
		case <-r.lifetime.Done():
			return
		}
		next := r.compile(in)
		if overdue || !next.losesSecretSince(r.snapshot.Load()) {
			grace = nil
			r.announce(next)
			r.install(next)
		} else if grace == nil {
			grace = time.After(secretGrace)
		}
	}
}

// compile joins the policies with their Secrets. An invalid policy is left out.
// One that only lacks credentials keeps its place, so that errors can name it.
func (r *Router) compile(in *inputs) *snapshot {
	next := &snapshot{
		byID:     make(map[policyID]*route, len(in.policies.Policies)),
		problems: slices.Concat(in.policies.Problems, in.secrets.problems, in.local.problems),
		stale:    errors.Join(in.policies.Stale, in.secrets.stale, in.local.stale),
	}
	complain := func(p policy.Policy, err error) {
		if err != nil {
			next.problems = append(next.problems, fmt.Errorf("policy %q in namespace %q: %w", p.Name, p.Namespace, err))
		}
	}
	localErr := errNoLocal
	if r.config.localClient != nil || len(r.config.localPolicy.Endpoints) > 0 {
		next.local = &route{policy: r.config.localPolicy}
		if next.local.targets, localErr = in.local.keyring.Targets(next.local.policy); localErr != nil {
			next.local.err = localErr
			next.problems = append(next.problems, fmt.Errorf("the local allocator: %w", localErr))
		}
	}
	for _, p := range in.policies.Policies {
		p.Namespace = cmp.Or(p.Namespace, r.config.namespace)
		compiled := &route{policy: p, err: localErr}
		if err := p.Validate(); err != nil {
			complain(p, err)
			continue
		}
		if next.byID[compiled.id()] != nil {
			complain(p, errors.New("an earlier policy has the same name"))
			continue
		}
		if len(p.Endpoints) > 0 {
			compiled.targets, compiled.err = in.secrets.keyring.Targets(p)
		}
		complain(p, compiled.err)
		next.routes, next.byID[compiled.id()] = append(next.routes, compiled), compiled
	}
	return next
}

func (s *snapshot) losesSecretSince(previous *snapshot) bool {
	return slices.ContainsFunc(s.routes, func(now *route) bool {
		before := previous.byID[now.id()]
		return errors.Is(now.err, target.ErrNoSecret) && (before == nil || before.err == nil)
	})
}

// announce logs what is new in next.
func (r *Router) announce(next *snapshot) {
	previous, log := r.snapshot.Load(), r.config.logger
	known := map[string]bool{}
	for _, problem := range previous.problems {
		known[problem.Error()] = true
	}
	for _, problem := range next.problems {
		if !known[problem.Error()] {
			known[problem.Error()] = true
			log.Warn("configuration problem", "error", problem)
		}
	}
	if next.stale != nil && previous.stale == nil {
		log.Warn("configuration is stale; routing goes on with the last good state", "error", next.stale)
	} else if next.stale == nil {
		log.Info("configuration loaded", "policies", len(next.routes), "problems", len(next.problems))
	}
}
