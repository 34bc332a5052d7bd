package main

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/allocrouter/allocrouter/internal/order"
	"github.com/allocrouter/allocrouter/policy"
)

// measureChoosing times the draw of a first cluster from one namespace and priority.
func (b *bench) measureChoosing(context.Context) error {
	if b.only != "" {
		return nil
	}
	const draws = 1_000_000
	fmt.Fprintln(b.out)
	for _, count := range []int{10, 10_000} {
		policies := make([]policy.Policy, count)
		for i := range policies {
			policies[i] = policy.Policy{Name: fmt.Sprint("cluster-", i), Namespace: "default", Weight: int64(1 + i%100)}
		}
		table := order.NewTable(policies)
		var seed uint64
		choose := func() {
			seed++
			draw := table.Draw(order.Query{Namespace: "default"}, seed)
			draw.Next()
		}
		began := time.Now()
		for range draws {
			choose()
		}
		each := time.Since(began) / draws
		fmt.Fprintf(b.out, "Choosing among %d policies: %v, %.2f%% of a direct call, %.0f allocations\n",
			count, each, 100*each.Seconds()*b.directRate, testing.AllocsPerRun(100, choose))
	}
	return nil
}
