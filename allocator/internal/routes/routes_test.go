package routes

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"

	"go.uber.org/goleak"
	"google.golang.org/grpc"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/allocator/internal/labels"
	"github.com/allocrouter/allocrouter/internal/outcome"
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
		Ejected:  func(*policy.Policy) {},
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
		if after.Policy.Weight != 50 || after.Memory != before.Memory || after.Endpoints[0] != before.Endpoints[0] {
			t.Error("a new weight did not keep the health and the endpoint")
		}
		if other.Endpoints[0].Backend != after.Endpoints[0].Backend || other.Endpoints[0].Health == after.Endpoints[0].Health {
			t.Error("two policies for one address must share connections, and not health")
		}

		moved := c.Policy(0, 1)
		moved.TargetNamespace = "elsewhere"
		set(moved)
		if f.Snapshot().Routes[0].Memory == before.Memory {
			t.Error("another target namespace kept the old health")
		}
	})
}

func TestFinderFollowsARenamedPolicy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, f, set := follow(t, allocatortest.WithServers(1))
		route := f.Snapshot().Routes[0]
		attempt := labels.NewAttempt(labels.Key{}, false)
		req := labels.NewRequest(&allocationpb.AllocationRequest{}, "default")
		answer := route.Endpoints[0].Backend.Allocate(t.Context(), Call{Request: req.Forward("default", attempt, false)})
		finder := f.Finder(route, "default", nil, nil)

		set()
		if _, result := finder.Find(t.Context(), attempt.Selectors(), nil); result != outcome.NotSent {
			t.Errorf("with no policy: %s", result)
		}
		renamed := c.Policy(0, 1)
		renamed.Name = "renamed"
		set(renamed)
		found, result := finder.Find(t.Context(), attempt.Selectors(), nil)
		if result != outcome.Allocated || found.GetGameServerName() != answer.Reply.GetGameServerName() {
			t.Errorf("after the rename: %v, %s", found, result)
		}
	})
}
