package server_test

import (
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/server"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// occupy starts n calls that must succeed, and returns when all are waiting.
func (c *client) occupy(calls *sync.WaitGroup, namespace string, n int) {
	for range n {
		calls.Go(func() {
			_, err := c.allocate(namespace)
			c.expectCode(err, codes.OK)
		})
	}
	synctest.Wait()
}

func TestAStalledNamespaceLeavesRoomForOthers(t *testing.T) {
	onEachLayout(t, func(w *world) {
		var calls sync.WaitGroup
		c := w.named("matchmaker")
		w.eu.SetDelay(5 * time.Second)
		c.occupy(&calls, "default", 20)
		_, err := c.allocate("default")
		w.expectCode(err, codes.Unavailable)
		if wire.ReasonOf(status.Convert(err)) != wire.Overloaded {
			w.Errorf("got %v", err)
		}
		w.expect(c.post(c.h1, strings.NewReader(`{"namespace":"default"}`)), "503", "OVERLOADED", "Retry-After", `namespace \"default\"`)
		_, err = c.allocate("other")
		w.must(err)

		w.us.SetDelay(time.Second)
		c.occupy(&calls, "other", 4)
		large := `{"namespace":"other","metadata":{"annotations":{"a":"` + strings.Repeat("x", 4096) + `"}}}`
		w.expect(c.post(c.h1, strings.NewReader(large)), "503") // two slots, where the total has one left
		calls.Wait()
		w.expect(c.post(c.h1, strings.NewReader(large)), "200")
		_, err = c.allocate("default")
		w.must(err)
	}, server.WithLimits(20, 25))
}

func TestByDefaultOneNamespaceMayHaveMostOfTheCalls(t *testing.T) {
	onEachLayout(t, func(w *world) {
		var calls sync.WaitGroup
		defer calls.Wait()
		c := w.named("matchmaker")
		w.eu.SetDelay(5 * time.Second)
		for range 3072 {
			calls.Go(func() { _, _ = c.allocate("default") })
			synctest.Wait()
		}
		_, err := c.allocate("default")
		w.expect(status.Convert(err).Message(), "at its limit of 3072 calls")
		_, err = c.allocate("other")
		w.must(err)
	})
}

func TestLargeRequestsAreCutOff(t *testing.T) {
	onEachLayout(t, func(w *world) {
		c := w.named("matchmaker")
		_, err := c.allocate(strings.Repeat("x", 1<<20))
		w.expect(err.Error(), "larger than max")
		body := strings.Repeat(" ", 1<<20+1)
		for _, over := range []*http.Transport{c.h1, c.h2} {
			w.expect(c.post(over, strings.NewReader(body)), "400", "larger than 1 MiB")
			w.expect(c.post(over, io.MultiReader(strings.NewReader(body))), "400", "larger than 1 MiB") // of unknown length
		}
		time.Sleep(time.Second) // net/http lingers before it closes such a connection
	})
}

func TestSlowClientsAreCutOff(t *testing.T) {
	untilClosed := func(conn net.Conn, send string) string {
		_, _ = io.WriteString(conn, send)
		text, _ := io.ReadAll(conn)
		return string(text)
	}
	for name, slow := range map[string]func(*client){
		"handshake":     func(c *client) { untilClosed(c.dial().NetConn(), "\x16\x03") },
		"first request": func(c *client) { untilClosed(c.dial(), "PRI *") },
		"headers":       func(c *client) { untilClosed(c.dial(), "POST /gameserverallocation HTTP/1.1\r\n") },
		"HTTP/1.1 body": func(c *client) {
			c.expect(untilClosed(c.dial(), "POST /gameserverallocation HTTP/1.1\r\nHost: x\r\nContent-Length: 2\r\n\r\n{"), "504")
		},
		"HTTP/2 body": func(c *client) {
			body, _ := io.Pipe()
			c.expect(c.post(c.h2, body), "504")
		},
		"gRPC message": func(c *client) {
			stream, err := c.conn.NewStream(c.Context(), &grpc.StreamDesc{ClientStreams: true}, allocationpb.AllocateMethod)
			c.must(err)
			c.expectReason(stream.RecvMsg(new(allocationpb.AllocationResponse)), wire.Unavailable)
		},
		"health check": func(c *client) {
			stream, err := c.conn.NewStream(c.Context(), &grpc.StreamDesc{ClientStreams: true}, "/grpc.health.v1.Health/Check")
			c.must(err)
			_ = stream.RecvMsg(new(allocationpb.AllocationResponse))
		},
	} {
		t.Run(name, func(t *testing.T) {
			onEachLayout(t, func(w *world) {
				began := time.Now()
				slow(w.named("matchmaker"))
				if time.Since(began) < 5*time.Second || time.Since(began) > 11*time.Second {
					w.Errorf("cut off after %v", time.Since(began))
				}
				time.Sleep(time.Second)
			})
		})
	}
}

func TestASlowClusterIsNotASlowClient(t *testing.T) {
	onEachLayout(t, func(w *world) {
		w.eu.SetDelay(20 * time.Second)
		if n := w.named("matchmaker").served(); n != 3 || len(w.eu.Allocated()) != 3 {
			w.Errorf("served over %d protocols", n)
		}
	})
}

func TestFewLargeBodiesAreReadAtOnce(t *testing.T) {
	onEachLayout(t, func(w *world) {
		c := w.named("matchmaker")
		padding := strings.Repeat(" ", 20<<10)
		for range 8 {
			_, _ = io.WriteString(c.dial(), "POST /gameserverallocation HTTP/1.1\r\nHost: x\r\nContent-Length: 99999\r\n\r\n"+padding)
		}
		synctest.Wait()
		w.expect(c.post(c.h2, strings.NewReader(padding)), "503")
		w.expect(c.post(c.h2, nil), "200")
		time.Sleep(15 * time.Second)
		w.expect(c.post(c.h2, strings.NewReader(padding)), "200")
	})
}

func TestABacklogOfUnsentMessagesStopsOnlyItsClient(t *testing.T) {
	onEachLayout(t, func(w *world) {
		slow := []*client{w.named("slow"), w.named("slow")}
		for i := range 1024 {
			_, err := slow[i%2].conn.NewStream(w.Context(), &grpc.StreamDesc{ClientStreams: true}, allocationpb.AllocateMethod)
			w.must(err)
		}
		synctest.Wait()
		if _, err := slow[0].allocate(""); wire.ReasonOf(status.Convert(err)) != wire.Overloaded {
			w.Errorf("got %v", err)
		}
		_, err := w.named("other").allocate("")
		w.must(err)
		time.Sleep(11 * time.Second)
		_, err = slow[0].allocate("")
		w.must(err)
	}, server.WithLimits(10, 0))
}

func TestTheStopWaitsForSlowCallsAndNotForIdleClients(t *testing.T) {
	onEachLayout(t, func(w *world) {
		var calls sync.WaitGroup
		c := w.named("matchmaker")
		began := time.Now()
		w.eu.SetDelay(20 * time.Second)
		c.occupy(&calls, "", 1)
		w.named("idle").conn.Connect()
		_, _ = io.WriteString(c.dial(), "POST /")
		synctest.Wait()
		w.stop()
		calls.Wait()
		if time.Since(began) > 26*time.Second {
			w.Errorf("it took %v", time.Since(began))
		}
	})
}
