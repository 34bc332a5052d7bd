package allocator_test

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/policy"
)

var (
	simulatedRequests = flag.Int("requests", 2000, "how many requests TestSimulation makes")
	simulationSeed    = flag.Uint64("seed", 1, "the seed of TestSimulation's first round")
)

const (
	roundRequests = 500
	roundLength   = 40 * time.Second
	searchWindow  = time.Minute
	latestLanding = 20 * time.Second
)

// The seed fixes the requests and the faults. How goroutines interleave is left to chance.
func TestSimulation(t *testing.T) {
	total := map[string]int{}
	for round := range max(*simulatedRequests/roundRequests, 1) {
		seed := *simulationSeed + uint64(round)
		for _, violation := range simulate(t, seed, total) {
			t.Errorf("seed %d: %s", seed, violation)
		}
	}
	t.Log(total)
	for _, event := range []string{"served", "failed", "recovered", "replayed", "late landings", "found through the other router", "marked", "unmarked", "unresolved"} {
		if total[event] == 0 {
			t.Errorf("the simulation never saw %q", event)
		}
	}
}

func TestSimulationCatchesLeaksWithoutRecovery(t *testing.T) {
	violations := simulate(t, *simulationSeed, map[string]int{}, allocator.WithoutLabels())
	if len(violations) == 0 {
		t.Fatal("the audit found no leak")
	}
	t.Logf("%d violations, such as: %s", len(violations), violations[0])
}

// simulate runs one round, adds its events to total, and returns what the audit found.
func simulate(t *testing.T, seed uint64, total map[string]int, opts ...allocator.Option) (violations []string) {
	inWorld(t, func(w *world) {
		s := &simulation{world: w, books: newBooks(), random: rand.New(rand.NewPCG(seed, 0))}
		policies := []policy.Policy{
			s.start("a", allocatortest.WithEndpoints(2)).Policy(0, 60),
			s.start("b", allocatortest.WithSharedPort()).Policy(0, 40),
			s.start("c", allocatortest.WithoutHealth()).Policy(1, 100),
		}
		opts = append(opts, allocator.WithOrphanSearch(searchWindow, 16<<s.random.IntN(4)), allocator.WithPoolSize(2, 0))
		s.routers = []*allocator.Router{w.routerFor(policies, opts...), w.routerFor(policies, opts...)}
		s.planMatches()
		s.planFaults()
		s.running.Wait()
		if seed%4 != 0 { // the other rounds close with searches still open
			w.pass(searchWindow)
		}
		for _, router := range s.routers {
			router.Close()
		}
		w.pass(latestLanding)
		violations = s.books.audit(w.clusters, w.reported(), total)
	})
	return violations
}

type simulation struct {
	*world
	books   *books
	random  *rand.Rand // for planning only, which one goroutine does
	routers []*allocator.Router
	running sync.WaitGroup
	// lateness holds, for each cluster, the delays of its next few requests.
	lateness []chan time.Duration
}

func (s *simulation) upTo(span time.Duration) time.Duration {
	return time.Duration(s.random.Int64N(int64(span)))
}

func (s *simulation) chance(percent int) bool { return s.random.IntN(100) < percent }

func (s *simulation) after(delay time.Duration, event func()) {
	s.running.Go(func() {
		time.Sleep(delay)
		event()
	})
}

func (s *simulation) start(name string, shape allocatortest.Option) *allocatortest.Cluster {
	lateness := make(chan time.Duration, 4)
	s.lateness = append(s.lateness, lateness)
	intercept := func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
		land := func(late bool) (any, error) {
			answer, err := handle(context.WithoutCancel(ctx), req)
			server, _ := answer.(*reply)
			s.books.landed(req.(*request), server, late)
			return answer, err
		}
		select {
		case delay := <-lateness: // a proxy gives up on a request that it has passed on
			time.AfterFunc(delay, func() { _, _ = land(true) })
			return nil, status.Error(codes.Unavailable, "upstream timed out")
		default:
			return land(false)
		}
	}
	batches := []time.Duration{0, 50 * time.Millisecond, 500 * time.Millisecond}[s.random.IntN(3)]
	cluster := s.cluster(name, shape, allocatortest.WithServers(roundRequests), allocatortest.WithBatches(batches), allocatortest.WithInterceptor(intercept))
	cluster.AddServers(roundRequests, allocatortest.GameServer{Labels: map[string]string{"agones.dev/fleet": sharedFleet}})
	return cluster
}

func (s *simulation) planMatches() {
	for planned := 0; planned < roundRequests; {
		match := fmt.Sprintf("match-%d", planned)
		req := fromFleet("arena")
		if s.chance(35) {
			req = roomRequest()
			for _, selector := range req.GetGameServerSelectors() {
				selector.MatchLabels = map[string]string{"agones.dev/fleet": sharedFleet}
			}
		}
		req.Metadata = &allocationpb.MetaPatch{Labels: map[string]string{matchLabel: match}}
		keyed, at := s.chance(50), s.upTo(roundLength)
		for again := true; again && planned < roundRequests; again = keyed && s.chance(50) {
			s.planCall(at, req, keyed)
			at += []time.Duration{0, s.upTo(time.Second), s.upTo(10 * time.Second)}[s.random.IntN(3)]
			planned++
		}
	}
}

func (s *simulation) planCall(at time.Duration, req *request, keyed bool) {
	match, router := req.GetMetadata().GetLabels()[matchLabel], s.random.IntN(len(s.routers))
	var opts []grpc.CallOption
	if keyed {
		opts = append(opts, allocator.IdempotencyKey(match))
	}
	if s.chance(10) {
		opts = append(opts, allocator.AtMostOnce())
	}
	cancelAfter, deadline := time.Hour, time.Hour
	if s.chance(10) {
		cancelAfter = s.upTo(time.Second)
	} else if s.chance(15) {
		deadline = s.upTo(3 * time.Second)
	}
	s.after(at, func() {
		ctx, cancel := context.WithTimeout(s.Context(), deadline)
		defer cancel()
		defer time.AfterFunc(cancelAfter, cancel).Stop()
		s.books.answered(match, router, ask(ctx, s.routers[router], req, opts...))
	})
}

func (s *simulation) planFaults() {
	for i, cluster := range s.clusters {
		for at := s.upTo(time.Second); at < roundLength; at += s.upTo(2 * time.Second) {
			lasts, amount, late := s.upTo(4*time.Second), s.upTo(2*time.Second), s.upTo(latestLanding>>s.random.IntN(8))
			during := func(set func(bool)) {
				s.after(at, func() { set(true) })
				at += lasts
				s.after(at, func() { set(false) })
			}
			switch s.random.IntN(12) {
			case 0:
				during(cluster.SetDown)
			case 1:
				during(cluster.SetSilent)
			case 2:
				during(cluster.SetFull)
			case 3:
				during(func(slow bool) { cluster.SetDelay(map[bool]time.Duration{true: amount}[slow]) })
			case 4, 5, 6, 7:
				s.after(at, func() { cluster.LoseReplies(2) })
			default:
				s.after(at, func() {
					select {
					case s.lateness[i] <- late:
					default:
					}
				})
			}
		}
	}
}
