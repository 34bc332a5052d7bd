package allocator_test

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/mtls"
	"github.com/allocrouter/allocrouter/policy"
)

func TestOnlyOurAllocatorGetsOneTrailLabel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := allocatortest.NewNetwork()
		cluster := allocatortest.New(t, "eu", allocatortest.WithNetwork(network), allocatortest.WithServers(9), allocatortest.WithDirect())
		router, err := allocator.New(t.Context(), policy.Static(cluster.Policy(1, 1)), mtls.Static(cluster.Secret()),
			allocator.WithDialOptions(network.DialOption()), allocator.WithLogger(slog.New(slog.DiscardHandler)))
		if err != nil {
			t.Fatal(err)
		}
		defer router.Close()
		trailOf := func(key string) int {
			reply, err := router.Allocate(t.Context(), fromFleet("arena"), allocator.IdempotencyKey(key))
			if err != nil {
				t.Fatal(err)
			}
			time.Sleep(time.Minute) // for the watch to learn which allocator it is
			return strings.Count(fmt.Sprint(reply.GetMetadata().GetLabels()), "allocrouter/trail.")
		}
		trailOf("first")
		if n := trailOf("ours"); n != 1 {
			t.Errorf("our allocator got %d trail labels", n)
		}
		cluster.SetDirect(false)
		time.Sleep(time.Minute)
		if n := trailOf("theirs"); n != 4 {
			t.Errorf("Agones got %d trail labels", n)
		}
	})
}
