package allocatortest_test

import (
	"context"
	"os"
	"os/exec"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
)

func TestDown(t *testing.T) {
	test := func(t *testing.T, f fixture) {
		open := f.dial(t)
		wantCode(t, open.allocate(t.Context(), "a"), codes.OK)

		f.SetDown(true)
		if n := f.Connections(); n != 0 {
			t.Errorf("%d connections are still open", n)
		}
		wantCode(t, open.allocate(t.Context(), "b"), codes.Unavailable)
		if err := f.dial(t).allocate(t.Context(), "c"); err == nil || !strings.Contains(err.Error(), "refused") {
			t.Errorf("a new connection got %v, want it refused", err)
		}

		f.SetDown(false)
		wantCode(t, f.dial(t).allocate(t.Context(), "d"), codes.OK)
		f.wantAllocated(t, 2)
	}
	inBubble(t, test)
	t.Run("loopback", func(t *testing.T) {
		test(t, fixture{Cluster: allocatortest.New(t, "eu", allocatortest.WithServers(5))})
	})
}

func TestSilenceLetsRequestsLandAfterTheCallerLeft(t *testing.T) {
	inBubble(t, func(t *testing.T, f fixture) {
		c := f.dial(t)
		wantCode(t, c.checkHealth(t.Context()), codes.OK)
		for round := 1; round <= 2; round++ {
			f.SetSilent(true)
			for _, silent := range []client{c, c, f.dial(t)} {
				ctx, cancel := context.WithTimeout(t.Context(), time.Second)
				wantCode(t, silent.allocate(ctx, "late"), codes.DeadlineExceeded)
				cancel()
			}
			if round == 2 {
				c.Close()
			}
			f.wantAllocated(t, 2*round-2)

			f.SetSilent(false)
			time.Sleep(time.Second)
			f.wantAllocated(t, 2*round) // the new connection never got to send
		}
	})
}

func TestSilenceHoldsAReply(t *testing.T) {
	inBubble(t, func(t *testing.T, f fixture) {
		f.SetDelay(time.Second)
		time.AfterFunc(time.Second/2, func() { f.SetSilent(true) })
		time.AfterFunc(time.Minute, func() { f.SetSilent(false) })
		start := time.Now()
		wantCode(t, f.dial(t).allocate(t.Context(), "a"), codes.OK)
		if took := time.Since(start); took != time.Minute {
			t.Errorf("the reply came after %v, want it when the silence ended", took)
		}
	})
}

func TestDelayTakesTheServerFirstAndSparesHealthChecks(t *testing.T) {
	inBubble(t, func(t *testing.T, f fixture) {
		f.SetDelay(4 * time.Second)
		c := f.dial(t)
		start := time.Now()
		done := make(chan error)
		go func() { done <- c.allocate(t.Context(), "a") }()
		synctest.Wait()
		f.wantAllocated(t, 1)
		wantCode(t, c.checkHealth(t.Context()), codes.OK)
		if took := time.Since(start); took != 0 {
			t.Errorf("the health check took %v", took)
		}
		wantCode(t, <-done, codes.OK)
		if took := time.Since(start); took != 4*time.Second {
			t.Errorf("the call took %v, want 4s", took)
		}
	})
}

func TestFullStillAnswersLookups(t *testing.T) {
	inBubble(t, func(t *testing.T, f fixture) {
		c := f.dial(t)
		wantCode(t, c.allocate(t.Context(), "a"), codes.OK)
		f.SetFull(true)
		wantCode(t, c.allocate(t.Context(), "b"), codes.ResourceExhausted)
		wantCode(t, c.lookUp(t.Context(), "a"), codes.OK)
		wantCode(t, c.lookUp(t.Context(), "b"), codes.ResourceExhausted)
		f.SetFull(false)
		wantCode(t, c.allocate(t.Context(), "b"), codes.OK)
	})
}

func TestRejectClients(t *testing.T) {
	inBubble(t, func(t *testing.T, f fixture) {
		open := f.dial(t)
		wantCode(t, open.checkHealth(t.Context()), codes.OK)
		f.SetRejectClients(true)
		synctest.Wait()
		if err := open.checkHealth(t.Context()); err == nil || !strings.Contains(err.Error(), "tls: bad certificate") {
			t.Errorf("got %v, want a TLS alert", err)
		}
		f.SetRejectClients(false)
		wantCode(t, f.dial(t).checkHealth(t.Context()), codes.OK)
	})
}

func TestLoseRepliesSparesLookupsAndMisses(t *testing.T) {
	inBubble(t, func(t *testing.T, f fixture) {
		c := f.dial(t)
		f.LoseReplies(2)
		wantCode(t, c.lookUp(t.Context(), "a"), codes.ResourceExhausted)
		wantCode(t, c.allocate(t.Context(), "a"), codes.Unavailable)
		wantCode(t, c.lookUp(t.Context(), "a"), codes.OK)

		increment := lookup("a")
		increment.Counters = map[string]*allocationpb.CounterAction{
			"rooms": {Action: wrapperspb.String("Increment"), Amount: wrapperspb.Int64(1)},
		}
		for _, want := range []codes.Code{codes.Unavailable, codes.OK} {
			_, err := c.send(t.Context(), increment)
			wantCode(t, err, want)
		}
		f.wantAllocated(t, 1)
		if rooms := f.Allocated()[0].Counters["rooms"].Count; rooms != 2 {
			t.Errorf("rooms is %d, want both increments", rooms)
		}
	})
}

func TestDrainFinishesCallsAndStopsOneEndpoint(t *testing.T) {
	inBubble(t, func(t *testing.T, f fixture) {
		f.SetDelay(3 * time.Second)
		c := f.dial(t)
		done := make(chan error, 1)
		go func() { done <- c.allocate(t.Context(), "a") }()
		synctest.Wait()

		start := time.Now()
		f.Drain(0)
		if took := time.Since(start); took < 3*time.Second {
			t.Errorf("Drain returned after %v, before the call was done", took)
		}
		wantCode(t, <-done, codes.OK)
		wantCode(t, c.checkHealth(t.Context()), codes.Unavailable)
		wantCode(t, f.dialAs(t, f.Secret(), 1).lookUp(t.Context(), "a"), codes.OK)

		f.SetDown(false)
		wantCode(t, f.dial(t).checkHealth(t.Context()), codes.OK)
	}, allocatortest.WithEndpoints(2))
}

func TestCloseEndsCallsThatAFaultHolds(t *testing.T) {
	inBubble(t, func(t *testing.T, f fixture) {
		f.SetDelay(time.Hour)
		c := f.dial(t)
		done := make(chan error)
		for range 2 {
			go func() { done <- c.allocate(t.Context(), "a") }()
			synctest.Wait()
			f.SetSilent(true)
		}
		f.Close()
		wantCode(t, <-done, codes.Unavailable)
		wantCode(t, <-done, codes.Unavailable)

		f.SetDown(false)
		wantCode(t, f.dial(t).checkHealth(t.Context()), codes.Unavailable)
		f.wantAllocated(t, 1)
	})
}

func TestComesBackWhileTheTestStartsPrograms(t *testing.T) {
	cluster := allocatortest.New(t, "a")
	done := make(chan struct{})
	go func() {
		defer close(done)
		for range 100 {
			_ = exec.Command(os.DevNull).Run() // it is forked before it fails
		}
	}()
	for {
		cluster.SetDown(true)
		cluster.SetDown(false) // panics if the port is still held
		select {
		case <-done:
			return
		default:
		}
	}
}
