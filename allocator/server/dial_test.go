package server_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/allocrouter/allocrouter/allocator"
	pb "github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/allocator/server"
	"github.com/allocrouter/allocrouter/internal/pki"
	"github.com/allocrouter/allocrouter/mtls"
	"github.com/allocrouter/allocrouter/policy"
	"github.com/allocrouter/allocrouter/transport"
)

// dialled is a Client whose connections a test can break.
type dialled struct {
	*allocator.Client
	mu      sync.Mutex
	sockets []net.Conn
}

func (w *world) dialWith(credentials mtls.Source, opts ...allocator.Option) *dialled {
	d := new(dialled)
	dialer := grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
		socket, err := w.grpcPort.DialContext(ctx)
		d.mu.Lock()
		defer d.mu.Unlock()
		if err == nil {
			d.sockets = append(d.sockets, socket)
		}
		return socket, err
	})
	var err error
	d.Client, err = allocator.Dial(w.Context(), "router.test:443", credentials, append(opts, allocator.WithDialOptions(dialer))...)
	w.must(err)
	w.Cleanup(func() { d.Close() })
	return d
}

func (w *world) dial(opts ...allocator.Option) *dialled {
	id := pki.MustIssue(w.ca, pki.Spec{Usage: pki.Client, Name: "matchmaker"})
	return w.dialWith(mtls.Static(mtls.Secret{Certificate: id.CertPEM, Key: id.KeyPEM, CA: w.ca.CertPEM}), opts...)
}

func (d *dialled) breakAfter(delay time.Duration) {
	time.AfterFunc(delay, func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		for _, socket := range d.sockets {
			socket.Close()
		}
	})
}

func (w *world) expectIs(err error, sentinels ...error) {
	w.Helper()
	for _, sentinel := range sentinels {
		if !errors.Is(err, sentinel) {
			w.Errorf("got %v, want %v", err, sentinel)
		}
	}
}

var sentinels = []error{
	allocator.ErrNoCapacity, allocator.ErrUnavailable, allocator.ErrOutcomeUnknown, allocator.ErrNoPolicy, allocator.ErrInvalidRequest,
	allocator.ErrClosed, allocator.ErrNoRegion, allocator.ErrNotFound, allocator.ErrEnded, allocator.ErrShared, allocator.ErrPending,
	allocator.ErrCanceled,
}

// transcript is all that a program can see of its calls, but for times, ids and the errors' words.
type transcript struct {
	*world
	allocator.Allocator
	lines []string
}

func (s *transcript) note(what string, err error) {
	for _, sentinel := range sentinels {
		if errors.Is(err, sentinel) {
			what += " | " + sentinel.Error()
		}
	}
	if failure, ok := errors.AsType[*allocator.Error](err); ok {
		what += fmt.Sprintln(" |", failure.Reason(), status.Code(err), failure.Place(), len(failure.Attempts()) > 0, failure.Fix())
	}
	if cause, ok := errors.AsType[*transport.Error](err); ok {
		what += " | " + string(cause.Stage)
	}
	s.lines = append(s.lines, what)
}

func (s *transcript) allocate(req *pb.AllocationRequest, opts ...grpc.CallOption) *pb.AllocationResponse {
	var r allocator.Report
	reply, err := s.Allocate(s.Context(), req, append(opts, allocator.ReportTo(&r))...)
	what := fmt.Sprintln(reply.GetGameServerName(), r.Cluster, r.Policy, r.Endpoint, r.Region, r.Choice)
	what += fmt.Sprintln(r.Replayed, r.Unconfirmed, r.Waited > 0)
	if err == nil {
		what += fmt.Sprint(r.PassedOver)
		for _, a := range r.Attempts {
			what += fmt.Sprintln(a.Cluster, a.Policy, a.Outcome, a.ID != "", a.Err != nil)
		}
	}
	s.note(what, err)
	return reply
}

func (s *transcript) find(key string) {
	found, err := s.Find(s.Context(), "", key)
	s.note(fmt.Sprintln("find", found.Server.GetGameServerName(), found.Cluster, found.TargetNamespace, found.Unconfirmed), err)
}

func (s *transcript) release(ref allocator.ServerRef) {
	err := s.Release(s.Context(), ref)
	s.note(fmt.Sprint("release ", len(s.eu.Reapable())), err)
}

func (s *transcript) play() {
	anyServer, key := &pb.AllocationRequest{}, allocator.IdempotencyKey
	room := &pb.AllocationRequest{Counters: map[string]*pb.CounterAction{
		"rooms": {Action: wrapperspb.String("Increment"), Amount: wrapperspb.Int64(1)},
	}}
	s.allocate(anyServer, key("é\xff"))
	s.allocate(anyServer, key("é\xff"))
	s.allocate(room, key("é\xff"))
	s.find("é\xff")
	s.release(allocator.ByKey("", "é\xff"))
	s.find("é\xff")
	s.release(allocator.ByReply(s.allocate(anyServer)))
	s.release(allocator.ByReply(s.allocate(anyServer, key("by reply"))))
	s.find("by reply")
	s.release(allocator.ByReply(s.allocate(room, key("room"))))
	s.release(allocator.ByReply(nil))
	s.allocate(anyServer, allocator.Prefer(allocator.Preference{Values: []string{"us"}}))
	s.allocate(anyServer, allocator.InCluster("mars"))
	s.allocate(anyServer, allocator.WithinLatency(allocator.Latency{
		Pings: []map[string]time.Duration{{"eu": time.Second}}, Steps: []allocator.LatencyStep{{Limit: time.Millisecond}},
	}))
	s.allocate(anyServer, key(""))
	s.allocate(nil)
	s.eu.SetFull(true)
	s.allocate(anyServer)
	s.us.SetFull(true)
	s.allocate(anyServer)
	s.allocate(anyServer, allocator.WaitForCapacity(3*time.Second))
	s.allocate(anyServer, key("ticket"), allocator.WaitForCapacity(time.Minute), allocator.Async())
	s.find("ticket")
	const betweenProbes = time.Second + 17*time.Microsecond // or the release might cut an attempt short
	time.AfterFunc(betweenProbes, func() { _ = s.Release(s.Context(), allocator.ByKey("", "ticket")) })
	s.allocate(anyServer, key("ticket"), allocator.WaitForCapacity(time.Minute))
	s.setFull(false)
	s.eu.SetDown(true)
	s.us.SetDown(true)
	time.Sleep(time.Second)
	s.allocate(anyServer)
	s.must(s.Close())
	s.allocate(anyServer)
	s.find("room")
}

func TestAClientAnswersAsARouterDoes(t *testing.T) {
	var embedded []string
	inWorld(t, func(w *world) {
		s := &transcript{world: w, Allocator: w.router}
		s.play()
		embedded = s.lines
	})
	onEachLayout(t, func(w *world) {
		s := &transcript{world: w, Allocator: w.dial()}
		s.play()
		for i, want := range embedded {
			if s.lines[i] != want {
				w.Errorf("step %d:\n client: %s\n router: %s", i, s.lines[i], want)
			}
		}
	})
}

func TestAClientRepeatsOnlyAKeyedCall(t *testing.T) {
	for name, test := range map[string]struct {
		opts []grpc.CallOption
		want error
	}{
		"a key":        {[]grpc.CallOption{allocator.IdempotencyKey("match")}, nil},
		"no key":       {nil, allocator.ErrOutcomeUnknown},
		"at most once": {[]grpc.CallOption{allocator.IdempotencyKey("match"), allocator.AtMostOnce()}, allocator.ErrOutcomeUnknown},
	} {
		t.Run(name, func(t *testing.T) {
			onEachLayout(t, func(w *world) {
				client := w.dial()
				w.eu.SetDelay(time.Second)
				client.breakAfter(500 * time.Millisecond)
				_, err := client.Allocate(w.Context(), &pb.AllocationRequest{}, test.opts...)
				w.expectIs(err, test.want)
				time.Sleep(5 * time.Second)
				if taken := len(w.eu.Allocated()) + len(w.us.Allocated()); taken != 1 {
					w.Errorf("%d servers were taken", taken)
				}
			})
		})
	}
}

func TestARepeatWaitsOnlyForTheRest(t *testing.T) {
	inWorld(t, func(w *world) {
		client, began := w.dial(), time.Now()
		w.setFull(true)
		client.breakAfter(20 * time.Second)
		client.breakAfter(40 * time.Second)
		_, err := client.Allocate(w.Context(), &pb.AllocationRequest{}, allocator.IdempotencyKey("match"), allocator.WaitForCapacity(time.Minute))
		w.expectIs(err, allocator.ErrNoCapacity)
		if took := time.Since(began); took < 59*time.Second || took > 62*time.Second {
			w.Errorf("it took %v", took)
		}
	})
}

func TestAClientWhoseServerHasGone(t *testing.T) {
	inWorld(t, func(w *world) {
		client := w.dial()
		w.eu.SetDelay(time.Second)
		time.AfterFunc(400*time.Millisecond, w.stop)
		client.breakAfter(500 * time.Millisecond)
		_, err := client.Allocate(w.Context(), &pb.AllocationRequest{}, allocator.IdempotencyKey("match"))
		w.expectIs(err, allocator.ErrOutcomeUnknown)
		_, err = client.Allocate(w.Context(), &pb.AllocationRequest{}, allocator.IdempotencyKey("next"))
		w.expectIs(err, allocator.ErrUnavailable)
		w.expectIs(client.Release(w.Context(), allocator.ByKey("", "match")), allocator.ErrUnavailable)
	})
}

func TestClosingAClientEndsItsWaitsAndFinishesItsCalls(t *testing.T) {
	inWorld(t, func(w *world) {
		client := w.dial(allocator.WithDefaultNamespace("other"))
		w.us.SetDelay(2 * time.Second)
		var calls sync.WaitGroup
		calls.Go(func() {
			reply, err := client.Allocate(w.Context(), &pb.AllocationRequest{})
			w.expectIs(err, nil)
			w.expect(reply.GetGameServerName(), "us-1")
		})
		calls.Go(func() {
			selectors := []*pb.GameServerSelector{{MatchLabels: map[string]string{"a": "b"}}}
			none := &pb.AllocationRequest{Namespace: "default", GameServerSelectors: selectors}
			_, err := client.Allocate(w.Context(), none, allocator.WaitForCapacity(time.Hour), allocator.InCluster("eu"))
			w.expectIs(err, allocator.ErrClosed)
		})
		time.Sleep(time.Second)
		w.must(client.Close())
		calls.Wait()
	})
}

func TestAClientFollowsItsToken(t *testing.T) {
	onEachLayoutWithTokens(t, func(w *world) {
		w.must(os.Mkdir(filepath.Join(w.dir, "client"), 0o700))
		w.write("client/ca.crt", w.ca.CertPEM)
		w.write("client/token", []byte("s3cret.stranger"))
		client, began := w.dialWith(mtls.Dir(filepath.Join(w.dir, "client"))), time.Now()
		_, err := client.Allocate(w.Context(), &pb.AllocationRequest{}, allocator.IdempotencyKey("match"))
		w.expectIs(err, allocator.ErrUnavailable)
		if text := fmt.Sprint(err); !strings.Contains(text, "#stranger") || strings.Contains(text, "s3cret") || time.Since(began) > time.Second {
			w.Errorf("after %v: %v", time.Since(began), err)
		}
		w.write("client/token", []byte("s3cret.lobby\n"))
		time.Sleep(3 * time.Second)
		reply, err := client.Allocate(w.Context(), &pb.AllocationRequest{})
		w.must(err)
		w.must(client.Release(w.Context(), allocator.ByReply(reply)))
	})
}

func TestAReplyReleasesOnlyForWhoeverWasGivenIt(t *testing.T) {
	inWorld(t, func(w *world) {
		reply, err := w.router.Allocate(w.Context(), &pb.AllocationRequest{}, allocator.IdempotencyKey("match"))
		w.must(err)
		guessed := proto.CloneOf(reply) // all but the attempt's id can be worked out from the match's
		attempt := reply.GetMetadata().GetLabels()["allocrouter/attempt"]
		for name, value := range guessed.GetMetadata().GetLabels() {
			if value == attempt {
				guessed.Metadata.Labels[name] = attempt[:len(attempt)-8] + "00000000"
			}
		}
		w.expectIs(w.dial().Release(w.Context(), allocator.ByReply(guessed)), allocator.ErrNotFound)

		id := pki.MustIssue(w.ca, pki.Spec{Usage: pki.Client, Name: "ungranted"})
		ungranted := w.dialWith(mtls.Static(mtls.Secret{Certificate: id.CertPEM, Key: id.KeyPEM, CA: w.ca.CertPEM}))
		w.expect(fmt.Sprint(ungranted.Release(w.Context(), allocator.ByReply(reply))), "has no grant")
		if _, err := w.router.Find(w.Context(), "", "match"); err != nil || len(w.eu.Reapable()) > 0 {
			w.Errorf("the match was touched: %v", err)
		}
	}, server.WithGrant("default", "studio.crt/matchmaker"))
}

func TestAClientOfAgonesRepeatsNothingAndSaysSo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, network := &world{T: t}, allocatortest.NewNetwork()
		agones := allocatortest.New(t, "eu", allocatortest.WithNetwork(network), allocatortest.WithServers(3))
		client, err := allocator.Dial(t.Context(), agones.Endpoints()[0], mtls.Static(agones.Secret()),
			allocator.WithDialOptions(network.DialOption()), allocator.WithLogger(slog.New(slog.NewTextHandler(w, nil))))
		w.must(err)
		defer client.Close()
		agones.LoseReplies(1)
		req := &pb.AllocationRequest{Namespace: "default"}
		_, err = client.Allocate(t.Context(), req, allocator.IdempotencyKey("lost"))
		w.expectIs(err, allocator.ErrOutcomeUnknown)
		reply, err := pb.NewAllocationServiceClient(client).Allocate(t.Context(), req, allocator.IdempotencyKey("match"))
		w.must(err)
		w.expect(reply.GetGameServerName()+w.log(), "eu-2", "have no effect")
	})
}

func TestDialRefusesWhatItCannotUse(t *testing.T) {
	for want, dial := range map[string]func() (*allocator.Client, error){
		"WithKeyLifetime is for the server": func() (*allocator.Client, error) {
			return allocator.Dial(t.Context(), "127.0.0.1:1", nil, allocator.WithKeyLifetime(time.Hour))
		},
		"have 2 Secrets": func() (*allocator.Client, error) {
			return allocator.Dial(t.Context(), "127.0.0.1:1", mtls.Static(mtls.Secret{Name: "a"}, mtls.Secret{Name: "b"}))
		},
		"never sent without TLS": func() (*allocator.Client, error) {
			return allocator.Dial(t.Context(), "127.0.0.1:1", mtls.Static(mtls.Secret{Token: []byte("a")}),
				allocator.WithServerTLS(policy.TLS{Plaintext: true}))
		},
		"the credentials: ": func() (*allocator.Client, error) {
			return allocator.Dial(t.Context(), "127.0.0.1:1", mtls.Dir(t.TempDir()))
		},
	} {
		if _, err := dial(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
