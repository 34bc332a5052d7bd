package sources

import (
	"context"
	"errors"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/allocrouter/allocrouter/mtls"
)

// joined is the Secrets of several sources. Of two with one namespace and
// name, the earlier source's is used.
type joined []mtls.Source

func (sources joined) Watch(ctx context.Context, update func(mtls.Update)) error {
	var mu sync.Mutex
	latest := make([]*mtls.Update, len(sources))
	group, ctx := errgroup.WithContext(ctx)
	for i, source := range sources {
		group.Go(func() error {
			return source.Watch(ctx, func(u mtls.Update) {
				mu.Lock()
				defer mu.Unlock()
				latest[i] = &u
				if !slices.Contains(latest, nil) {
					update(join(latest))
				}
			})
		})
	}
	return group.Wait()
}

func join(updates []*mtls.Update) (all mtls.Update) {
	seen := map[[2]string]bool{}
	for _, u := range updates {
		for _, secret := range u.Secrets {
			id := [2]string{secret.Namespace, secret.Name}
			if !seen[id] {
				seen[id] = true
				all.Secrets = append(all.Secrets, secret)
			}
		}
		all.Problems = append(all.Problems, u.Problems...)
		all.Stale = errors.Join(all.Stale, u.Stale)
	}
	return all
}
