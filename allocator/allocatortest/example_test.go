package allocatortest_test

import (
	"context"
	"fmt"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/policy"
)

// A lost reply costs no server. In a test, use New, which closes the cluster itself.
func Example() {
	eu, err := allocatortest.Start("eu", allocatortest.WithServers(3))
	if err != nil {
		panic(err)
	}
	defer eu.Close()

	ctx := context.Background()
	router, err := allocator.New(ctx, policy.Static(eu.Policy(1, 100)), allocatortest.Secrets(eu))
	if err != nil {
		panic(err)
	}
	defer router.Close()

	eu.LoseReplies(1)
	gs, err := router.Allocate(ctx, &allocationpb.AllocationRequest{})
	fmt.Println(gs.GetGameServerName(), err)
	fmt.Println(len(eu.Allocated()), "allocated in", eu.Calls(), "calls")
	// Output:
	// eu-1 <nil>
	// 1 allocated in 2 calls
}
