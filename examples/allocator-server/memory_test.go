package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// BenchmarkMemory reports the server's peak resident memory under loads that are
// meant to exhaust it. Run it on Linux, without -race:
//
//	go test -run '^$' -bench Memory -benchtime 1x ./examples/allocator-server
//
// MEMORY_WRAPPER names a command to run the server under, such as "prlimit --data=536870912".
func BenchmarkMemory(b *testing.B) {
	for _, load := range []struct {
		name string
		run  func(*loadClient)
	}{
		{"selectors", (*loadClient).sendManySelectors},
		{"stalled", (*loadClient).stallUploads},
		{"namespaces", (*loadClient).sendManyNamespaces},
		{"keys", (*loadClient).sendManyKeys},
		{"waiters", (*loadClient).sendManyWaiters},
	} {
		for _, port := range []string{"grpc", "shared", "rest"} {
			b.Run(load.name+"/"+port, func(b *testing.B) {
				c := newLoadClient(b, port)
				for b.Loop() {
					load.run(c)
				}
				process, err := procfs.NewProc(c.process.Process.Pid)
				c.must(err)
				status, err := process.NewStatus()
				c.must(err)
				b.ReportMetric(float64(status.VmHWM)/(1<<20), "peak-MiB")
				b.Log(c.answers)
			})
		}
	}
}

// loadClient writes requests by hand, so that it can leave them unfinished.
type loadClient struct {
	*site
	cluster *allocatortest.Cluster
	isREST  bool

	mu      sync.Mutex
	answers map[string]int // by HTTP or gRPC status
}

func newLoadClient(b *testing.B, port string) *loadClient {
	padding := allocatortest.WithInterceptor(padReply)
	cluster := allocatortest.New(b, "eu", allocatortest.WithEndlessServers(), padding)
	s := newSite(b, cluster)
	s.wrapper = strings.Fields(os.Getenv("MEMORY_WRAPPER"))
	s.env = append(s.env, "GOGC=400", "GOMEMLIMIT=400MiB") // as our manifests set them
	if port == "grpc" {
		s.env = append(s.env, "HTTP_PORT=-1")
	}
	return &loadClient{site: s.start(), cluster: cluster, isREST: port == "rest", answers: map[string]int{}}
}

// connect returns a client with one HTTP/2 connection.
func (c *loadClient) connect() *http.ClientConn {
	transport := &http.Transport{TLSClientConfig: c.tls(), Protocols: new(http.Protocols)}
	transport.Protocols.SetHTTP2(true)
	conn, err := transport.NewClientConn(c.Context(), "https", c.addresses["grpc-port"])
	c.must(err)
	c.Cleanup(func() { conn.Close() })
	return conn
}

// body returns a request's body, given its two forms.
func (c *loadClient) body(json string, message []byte) []byte {
	if c.isREST {
		return []byte(json)
	}
	n := len(message)
	return append([]byte{0, byte(n >> 24), byte(n >> 16), byte(n >> 8), byte(n)}, message...)
}

func (c *loadClient) send(conn *http.ClientConn, body io.Reader, headers ...string) {
	path := allocationpb.AllocateMethod
	header := http.Header{"Content-Type": {"application/grpc"}}
	if c.isREST {
		path = "/gameserverallocation"
		header = http.Header{}
	}
	for pair := range slices.Chunk(headers, 2) {
		header.Set(pair[0], pair[1])
	}
	req, _ := http.NewRequestWithContext(c.Context(), http.MethodPost, "https://"+c.addresses["grpc-port"]+path, body)
	req.Header = header
	answer := "cut off"
	reply, err := conn.RoundTrip(req)
	if err == nil {
		_, _ = io.Copy(io.Discard, reply.Body)
		reply.Body.Close()
		answer = strconv.Itoa(reply.StatusCode)
		if !c.isREST {
			answer = "code " + reply.Header.Get("Grpc-Status") + reply.Trailer.Get("Grpc-Status")
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.answers[answer]++
}

// sendManySelectors sends 16 requests at once with 400,000 empty selectors, or the 340,000 that 1 MiB of JSON holds.
func (c *loadClient) sendManySelectors() {
	body := c.body(`{"selectors":[{}`+strings.Repeat(",{}", 340_000)+`]}`, bytes.Repeat([]byte{8<<3 | 2, 0}, 400_000))
	var calls sync.WaitGroup
	for range 16 {
		conn := c.connect()
		calls.Go(func() { c.send(conn, bytes.NewReader(body)) })
	}
	calls.Wait()
}

// stallUploads sends all but the last byte of 1 MiB, 8 times on each of 64 connections, and waits for the answers.
func (c *loadClient) stallUploads() {
	body := c.body(strings.Repeat(" ", 1<<20), make([]byte, 1<<20))
	var calls sync.WaitGroup
	for range 64 {
		conn := c.connect()
		for range 8 {
			never, _ := io.Pipe()
			stalled := struct {
				io.Reader
				io.Closer
			}{io.MultiReader(bytes.NewReader(body[:len(body)-1]), never), never}
			calls.Go(func() { c.send(conn, stalled) })
		}
	}
	calls.Wait()
}

// sendManyNamespaces sends 1,000 requests of 400 KiB that no policy serves, each with its own namespace.
func (c *loadClient) sendManyNamespaces() {
	conn := c.connect()
	const unknownField = 15
	padding := make([]byte, 400<<10)
	for i := range 1000 {
		namespace := fmt.Sprintf("games-%d", i)
		message := protowire.AppendString([]byte{1<<3 | 2}, namespace)
		message = protowire.AppendBytes(append(message, unknownField<<3|2), padding)
		json := `{"namespace":"` + namespace + `"` + strings.Repeat(" ", len(padding)) + "}"
		c.send(conn, bytes.NewReader(c.body(json, message)))
	}
}

// sendManyKeys gets 6,000 replies of 64 KiB, each for its own key.
func (c *loadClient) sendManyKeys() {
	conn := c.connect()
	var calls errgroup.Group
	calls.SetLimit(8)
	for i := range 6000 {
		calls.Go(func() error {
			c.send(conn, bytes.NewReader(c.body("{}", nil)), wire.KeyHeader, strconv.Itoa(i))
			return nil
		})
	}
	_ = calls.Wait()
}

// sendManyWaiters has as many calls as may wait on one connection, and sends an ordinary call there while they do.
func (c *loadClient) sendManyWaiters() {
	const waiters = 5000
	c.cluster.SetFull(true)
	conn := c.connect()
	noSuchNamespace := c.body(`{"namespace":"x"}`, protowire.AppendString([]byte{1<<3 | 2}, "x"))
	c.send(conn, bytes.NewReader(noSuchNamespace)) // so that the client has the server's limit on streams
	var calls sync.WaitGroup
	for range waiters {
		calls.Go(func() { c.send(conn, bytes.NewReader(c.body("{}", nil)), wire.WaitHeader, "1h") })
	}
	c.until("all to wait", func() bool {
		time.Sleep(250 * time.Millisecond)
		return strings.Contains(c.get("admin-port", "/metrics"), "} 5000\n")
	})
	c.send(conn, bytes.NewReader(c.body("{}", nil)))
}

var largeMetadata = &allocationpb.AllocationResponse_GameServerMetadata{Annotations: map[string]string{"map": strings.Repeat("x", 64<<10)}}

func padReply(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
	reply, err := next(ctx, req)
	if err == nil {
		reply.(*allocationpb.AllocationResponse).Metadata = largeMetadata
	}
	return reply, err
}
