package kube_test

import (
	"context"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/allocrouter/allocrouter/internal/wire"
)

func TestABurstLeavesTheAPIServerSeatsForAgones(t *testing.T) {
	const bound = 48
	var open atomic.Int32
	full, proceed := make(chan struct{}), make(chan struct{})
	markFull := sync.OnceFunc(func() { close(full) })
	client := newClient(t, serve(t, func(w http.ResponseWriter, _ *http.Request) {
		n := open.Add(1)
		if n > bound {
			t.Errorf("%d creates are open", n)
			open.Add(-1)
			return
		}
		if n == bound {
			markFull()
		}
		<-proceed
		open.Add(-1)
		answer(w, http.StatusCreated, allocated)
	}))
	var calls sync.WaitGroup
	for range 600 {
		calls.Go(func() {
			if _, err := client.Allocate(t.Context(), anyServer()); err != nil {
				t.Error(err)
			}
		})
	}
	<-full

	// A call that gets no turn says that it took nothing, while a Router can still try another cluster.
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
	defer cancel()
	_, err := client.Allocate(ctx, anyServer())
	wantMeaning(t, err, wire.Overloaded, "was not sent")
	close(proceed)
	calls.Wait()
}
