package server_test

import (
	"encoding/binary"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection/grpc_reflection_v1"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/server"
	"github.com/allocrouter/allocrouter/internal/wire"
)

func (c *client) allocateWithSelectors(n int) error {
	req := &allocationpb.AllocationRequest{GameServerSelectors: slices.Repeat([]*allocationpb.GameServerSelector{{}}, n)}
	_, err := allocationpb.NewAllocationServiceClient(c.conn).Allocate(c.Context(), req)
	return err
}

func TestTooManySelectorsAreRefused(t *testing.T) {
	onEachLayout(t, func(w *world) {
		c := w.named("matchmaker")
		err := c.allocateWithSelectors(wire.MaxSelectors + 1)
		w.expectReason(err, wire.InvalidRequest)
		w.expect(err.Error(), "more than 1024 selectors")
		body := `{"selectors":[{}` + strings.Repeat(",{}", wire.MaxSelectors) + `]}`
		w.expect(c.post(c.h2, strings.NewReader(body)), "400", "more than 1024 selectors")
		if w.eu.Calls() > 0 {
			w.Error("a cluster was asked")
		}
		w.must(c.allocateWithSelectors(wire.MaxSelectors))
	})
}

func TestEntriesCountTowardsSlots(t *testing.T) {
	inWorld(t, func(w *world) {
		var calls sync.WaitGroup
		c := w.named("matchmaker")
		w.eu.SetDelay(time.Second)
		c.occupy(&calls, "", 1)
		w.expectReason(c.allocateWithSelectors(1000), wire.Overloaded) // 2 KB on the wire
		w.must(c.allocateWithSelectors(10))
		calls.Wait()
	}, server.WithLimits(20, 0))
}

// stallMessage sends all but the last byte of a gRPC message of 1 MiB, and returns the call's status code.
func (c *client) stallMessage(method string) string {
	const size = 1 << 20
	prefix := binary.BigEndian.AppendUint32([]byte{0}, size)
	rest, unblock := io.Pipe()
	defer unblock.Close()
	body := struct {
		io.Reader
		io.Closer
	}{io.MultiReader(strings.NewReader(string(prefix)), io.LimitReader(zeros{}, size-1), rest), rest}
	req, err := http.NewRequestWithContext(c.Context(), http.MethodPost, "https://router.test"+method, body)
	c.must(err)
	req.Header.Set("Content-Type", "application/grpc")
	reply, err := c.h2.RoundTrip(req)
	if err != nil {
		return err.Error()
	}
	defer reply.Body.Close()
	return reply.Header.Get("Grpc-Status")
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

func TestStalledMessagesAreBoundedInBytes(t *testing.T) {
	onEachLayout(t, func(w *world) {
		const stalls = 36
		w.restPort = w.grpcPort // for the HTTP/2 client
		slow := w.named("slow")
		answers := make(chan string, stalls)
		for range stalls {
			go func() { answers <- slow.stallMessage(allocationpb.AllocateMethod) }()
			synctest.Wait()
		}
		held := stalls - len(answers)
		if held > 32 || held < 28 {
			w.Errorf("it holds %d messages of 1 MiB", held)
		}
		for range stalls - held {
			w.expect(<-answers, strconv.Itoa(int(codes.Unavailable)))
		}
		_, err := w.named("other").allocate("")
		w.must(err)
		for range held {
			<-answers
		}
	})
}

func TestLongStreamsOutlastTheTimeForABodyAndEndAtTheStop(t *testing.T) {
	onEachLayout(t, func(w *world) {
		c := w.named("tool")
		watch, err := grpc_health_v1.NewHealthClient(c.conn).Watch(w.Context(), &grpc_health_v1.HealthCheckRequest{})
		w.must(err)
		_, err = watch.Recv()
		w.must(err)
		reflection := c.openReflection()
		for range 2 {
			w.must(listServices(reflection))
			time.Sleep(time.Minute)
		}
		select {
		case <-watch.Context().Done():
			w.Error("the health watch has ended")
		default:
		}
		began := time.Now()
		w.stop()
		if took := time.Since(began); took > 2*time.Second {
			w.Errorf("the stop took %v", took)
		}
	})
}

func (c *client) openReflection() grpc_reflection_v1.ServerReflection_ServerReflectionInfoClient {
	stream, err := grpc_reflection_v1.NewServerReflectionClient(c.conn).ServerReflectionInfo(c.Context())
	c.must(err)
	return stream
}

func listServices(stream grpc_reflection_v1.ServerReflection_ServerReflectionInfoClient) error {
	list := &grpc_reflection_v1.ServerReflectionRequest_ListServices{}
	_ = stream.Send(&grpc_reflection_v1.ServerReflectionRequest{MessageRequest: list}) // Recv has the reason
	_, err := stream.Recv()
	return err
}

func TestReflectionStreamsAreFew(t *testing.T) {
	onEachLayout(t, func(w *world) {
		c := w.named("tool")
		for range 32 {
			w.must(listServices(c.openReflection()))
		}
		w.expectReason(listServices(c.openReflection()), wire.Overloaded)
	})
}
