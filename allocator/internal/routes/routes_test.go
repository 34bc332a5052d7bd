package routes

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"

	"go.uber.org/goleak"
	"google.golang.org/grpc"

	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/policy"
	"github.com/allocrouter/allocrouter/transport"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type source chan []policy.Policy

func (s source) Watch(ctx context.Context, update func(policy.Update)) error {
	for {
		select {
		case policies := <-s:
			update(policy.Update{Policies: policies})
		case <-ctx.Done():
			return nil
		}
	}
}

// follow starts one cluster, and a Follower with its policy. set replaces the policies.
func follow(t *testing.T, opts ...allocatortest.Option) (c *allocatortest.Cluster, f *Follower, set func(...policy.Policy)) {
	network := allocatortest.NewNetwork()
	c = allocatortest.New(t, "a", append(opts, allocatortest.WithNetwork(network))...)
	policies := make(source, 1)
	policies <- []policy.Policy{c.Policy(0, 1)}
	f, err := Follow(t.Context(), Config{
		Policies: policies,
		Secrets:  allocatortest.Secrets(c),
		Pool:     transport.Config{DialOptions: []grpc.DialOption{network.DialOption()}},
		Logger:   slog.New(slog.DiscardHandler),
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(f.Close)
	return c, f, func(next ...policy.Policy) {
		policies <- next
		synctest.Wait()
	}
}

func TestWhatCarriesOverAChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, f, set := follow(t)
		before := f.Snapshot().Routes[0]
		sibling := c.Policy(1, 1)
		sibling.Name = "sibling"
		set(c.Policy(0, 50), sibling)
		after, other := f.Snapshot().Routes[0], f.Snapshot().Routes[1]
		if after.Policy.Weight != 50 || after.Health != before.Health || after.Endpoints[0] != before.Endpoints[0] {
			t.Error("a new weight did not keep the health and the endpoint")
		}
		if other.Endpoints[0].Backend != after.Endpoints[0].Backend || other.Endpoints[0].Health == after.Endpoints[0].Health {
			t.Error("two policies for one address must share connections, and not health")
		}

		moved := c.Policy(0, 1)
		moved.TargetNamespace = "elsewhere"
		set(moved)
		if f.Snapshot().Routes[0].Health == before.Health {
			t.Error("another target namespace kept the old health")
		}
	})
}

func TestASiteFollowsARenamedPolicy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, f, set := follow(t)
		route := f.Snapshot().Routes[0]
		site := f.Site(route, route.Endpoints[0], "default", nil)

		renamed := c.Policy(0, 1)
		renamed.Name = "renamed"
		set(renamed)
		if got := site.Endpoints(); len(got) != 1 || got[0] != f.Snapshot().Routes[0].Endpoints[0] {
			t.Errorf("after the rename: %v", got)
		}
		set()
		if got := f.SiteAt(site.Place, nil).Endpoints(); len(got) != 0 {
			t.Errorf("with no policy: %v", got)
		}
	})
}
