package allocator_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/allocator/store/storetest"
	"github.com/allocrouter/allocrouter/policy"
)

const recipeBatch = 500 * time.Millisecond

// recipeParts returns what the pattern's group matches in a file.
func recipeParts(t *testing.T, path, pattern string) (parts []string) {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(string(text), -1) {
		parts = append(parts, match[1])
	}
	if len(parts) == 0 {
		t.Fatalf("nothing in %s matches %s", path, pattern)
	}
	return parts
}

func recipeBlocks(t *testing.T, language string) []string {
	return recipeParts(t, "../docs/recipes.md", "(?s)```"+language+"\n(.*?)```")
}

func TestRecipePageShowsWhatIsRun(t *testing.T) {
	source := recipeParts(t, "recipes_code_test.go", `(?s)(\n// Recipe: .*)`)[0]
	run := regexp.MustCompile(`\n// Recipe: \w+\n\n`).Split(source, -1)[1:]
	shown := recipeBlocks(t, "go")
	want(t, "blocks of Go on the page", len(shown), len(run))
	for i := range min(len(shown), len(run)) {
		want(t, "the page's code", shown[i], run[i])
	}
	want(t, "blocks besides those and the canary's", len(recipeBlocks(t, `\w+`))-len(shown), 1)
}

func recipeCluster(w *world, name string, servers int) *allocatortest.Cluster {
	return w.cluster(name, allocatortest.WithBatches(recipeBatch), allocatortest.WithServers(servers))
}

// recipeRegions makes each cluster a region of its own.
func recipeRegions(w *world) director {
	var all []policy.Policy
	for _, cluster := range w.clusters {
		p := cluster.Policy(1, 100)
		p.Labels = map[string]string{"region": cluster.Name()}
		all = append(all, p)
	}
	return director{w.routerFor(all)}
}

func recipeAnswer(call func() (*reply, error)) (a answer) {
	began := time.Now()
	a.server, a.err = call()
	a.took = time.Since(began)
	return a
}

func recipeServer(w *world, a answer, prefix string, within time.Duration) {
	w.Helper()
	if a.err != nil || !strings.HasPrefix(a.name(), prefix) || a.took > within {
		w.Fatalf("got %q and %v in %v; want %s within %v", a.name(), a.err, a.took, prefix, within)
	}
}

func recipeError(w *world, err, sentinel error) {
	w.Helper()
	if !errors.Is(err, sentinel) {
		w.Fatalf("got %v, want %v", err, sentinel)
	}
}

func recipeMatch(w *world, d director, id string, wait time.Duration) answer {
	return recipeAnswer(func() (*reply, error) { return d.placeWithin(w.Context(), id, wait) })
}

var recipePings = []map[string]time.Duration{{"eu": 20 * time.Millisecond, "us": 90 * time.Millisecond, "asia": 200 * time.Millisecond}}

func TestRecipePeakServesTheOldestFirst(t *testing.T) {
	inWorld(t, func(w *world) {
		eu := recipeCluster(w, "eu", 0)
		d := recipeRegions(w)
		answers := make([]answer, 50)
		var matches sync.WaitGroup
		for i := range answers {
			matches.Go(func() {
				answers[i] = recipeAnswer(func() (*reply, error) { return d.place(w.Context(), fmt.Sprint("m", i), recipePings) })
			})
			w.pass(20 * time.Millisecond)
		}
		w.pass(time.Second)
		before := eu.Calls()
		w.pass(10 * time.Second)
		if asked := eu.Calls() - before; asked > 40 {
			w.Errorf("the full cluster was asked %d times in 10 s", asked)
		}
		queue := d.router.Status().Queues[0]
		want(w, "the queue", fmt.Sprint(queue.Fleet, queue.Depth, queue.OldestWait), fmt.Sprint("arena", 50, 12*time.Second))

		eu.AddServers(20, allocatortest.GameServer{})
		matches.Wait()
		for _, a := range answers[:20] {
			recipeServer(w, a, "eu", 16*time.Second)
		}
		for _, a := range answers[20:] {
			recipeError(w, a.err, allocator.ErrNoCapacity)
			want(w, "the wait", a.took.Truncate(2*time.Second), time.Minute)
		}
	})
}

func TestRecipePeakWidensItsLimit(t *testing.T) {
	inWorld(t, func(w *world) {
		eu := recipeCluster(w, "eu", 1)
		recipeCluster(w, "us", 2)
		recipeCluster(w, "asia", 9)
		d := recipeRegions(w)
		place := func(id string, pings []map[string]time.Duration) answer {
			return recipeAnswer(func() (*reply, error) { return d.place(w.Context(), id, pings) })
		}
		recipeServer(w, place("near", recipePings), "eu", recipeBatch)
		for _, state := range []string{"full", "down"} {
			eu.SetDown(state == "down")
			a := place(state, recipePings)
			recipeServer(w, a, "us", 12*time.Second)
			want(w, "it held out for 10 s", a.took >= 10*time.Second, true)
		}
		recipeError(w, place("far", recipePings).err, allocator.ErrNoCapacity)
		remote := place("remote", []map[string]time.Duration{{"eu": time.Second}})
		recipeError(w, remote.err, allocator.ErrNoRegion)
		want(w, "its wait", remote.took, 0)
	})
}

// withEitherAllocator runs test on a cluster "eu" that has Agones' allocator, and on one that has ours.
func withEitherAllocator(t *testing.T, test func(w *world, eu *allocatortest.Cluster, isOurs bool)) {
	for name, isOurs := range map[string]bool{"Agones' allocator": false, "our allocator": true} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				eu := recipeCluster(w, "eu", 2)
				eu.SetDirect(isOurs)
				test(w, eu, isOurs)
			})
		})
	}
}

func TestRecipeBackfill(t *testing.T) {
	withEitherAllocator(t, func(w *world, eu *allocatortest.Cluster, isOurs bool) {
		us := recipeCluster(w, "us", 2)
		first := director{w.router()}
		recipeServer(w, recipeMatch(w, first, "other", 0), "eu", recipeBatch)
		match := recipeMatch(w, first, "m", 0)
		wantPlayers := func(what string, n int) {
			gs, _ := eu.Server(match.name())
			want(w, what, len(gs.Lists["players"].Values), n)
		}

		drained := director{w.routerFor([]policy.Policy{eu.Policy(1, 0), us.Policy(1, 100)})}
		join := func(d director, id, size int) answer {
			var party []string
			for i := range size {
				party = append(party, fmt.Sprint("player-", id, "-", i))
			}
			return recipeAnswer(func() (*reply, error) { return d.backfill(w.Context(), "eu", "m", fmt.Sprint(id), party) })
		}
		for _, a := range w.askAtOnce(4, func(i int) answer { return join(drained, i, 2) }) {
			recipeServer(w, a, match.name(), 5*time.Second)
		}
		recipeError(w, join(drained, 4, 3).err, allocator.ErrNoCapacity)
		wantPlayers("players after a party that does not fit", 8)
		for _, d := range []director{drained, drained, first} { // it takes the last seats, and is repeated
			recipeServer(w, join(d, 5, 2), match.name(), time.Second)
		}
		wantPlayers("players", 10)
		want(w, "calls to the other cluster", us.Calls(), 0)
		recipeError(w, first.cancel(w.Context(), "m"), allocator.ErrShared)

		err := drained.cancel(w.Context(), "m/0")
		if !isOurs {
			recipeError(w, err, allocator.ErrShared)
			return
		}
		want(w, "a party leaves", err, nil)
		wantPlayers("players after a party has left", 8)
	})
}

func TestRecipeRoomsComeBackWithOurAllocator(t *testing.T) {
	inWorld(t, func(w *world) {
		eu := w.cluster("eu", allocatortest.WithDirect())
		d, other := director{w.router()}, director{w.router()}
		w.askAtOnce(10, func(i int) answer {
			return recipeAnswer(func() (*reply, error) { return d.takeRoom(w.Context(), fmt.Sprint("m", i)) })
		})
		for _, d := range []director{other, d} {
			want(w, "cancelling", d.cancel(w.Context(), "m3"), nil)
			want(w, "rooms", w.onlyAllocated(eu).Counters["rooms"].Count, 9)
		}
	})
}

func TestRecipeRooms(t *testing.T) {
	inWorld(t, func(w *world) {
		eu := recipeCluster(w, "eu", 9)
		store := storetest.NewMemory()
		directors := []director{{w.router(allocator.WithStore(store))}, {w.router(allocator.WithStore(store))}}
		take := func(d director, match int) answer {
			return recipeAnswer(func() (*reply, error) { return d.takeRoom(w.Context(), fmt.Sprint("m", match)) })
		}
		rooms := func() string {
			var counts []int64
			for _, server := range eu.Allocated() {
				counts = append(counts, server.Counters["rooms"].Count)
			}
			return fmt.Sprint(counts)
		}
		w.askAtOnce(3, func(i int) answer { return take(directors[0], i) })
		want(w, "rooms after a burst", rooms(), "[1 1 1]")
		for match := range 31 {
			a := take(directors[0], match)
			recipeServer(w, a, "eu", time.Second)
			want(w, "the server of a repeat", take(directors[1], match).name(), a.name())
		}
		want(w, "rooms", rooms(), "[10 10 10 1]")
		recipeError(w, directors[0].cancel(w.Context(), "m0"), allocator.ErrShared)
	})
}

func TestRecipeRollout(t *testing.T) {
	inWorld(t, func(w *world) {
		version := func(v string) allocatortest.GameServer {
			return allocatortest.GameServer{Labels: map[string]string{"agones.dev/fleet": "arena", "version": v}}
		}
		eu := recipeCluster(w, "eu", 0)
		eu.AddServers(9, version("1"))
		recipeCluster(w, "us", 0).AddServers(50, version("2"))
		d := director{w.router()}
		place := func(id, v string) answer {
			return recipeAnswer(func() (*reply, error) { return d.placeOnVersion(w.Context(), id, v) })
		}
		for i := range 3 {
			recipeServer(w, place(fmt.Sprint("early", i), "2"), "us", 2*recipeBatch)
		}
		before := eu.Calls()
		for _, a := range w.askAtOnce(20, func(i int) answer { return place(fmt.Sprint("m", i), "2") }) {
			recipeServer(w, a, "us", 2*recipeBatch)
		}
		want(w, "at most one of them asked the old cluster", eu.Calls()-before <= 1, true)
		recipeServer(w, place("old", "1"), "eu", recipeBatch)

		eu.AddServers(9, version("2"))
		w.pass(time.Second)
		recipeServer(w, place("upgraded", "2"), "eu", recipeBatch)
	})
}

func TestRecipeCanary(t *testing.T) {
	file := filepath.Join(t.TempDir(), "policies.yaml")
	if err := os.WriteFile(file, []byte(recipeBlocks(t, "yaml")[0]), 0o600); err != nil {
		t.Fatal(err)
	}
	inWorld(t, func(w *world) {
		canary := recipeCluster(w, "canary", 100)
		main := recipeCluster(w, "main", 400)
		d := director{w.routerFrom(policy.Files(file), allocatortest.Secrets(canary, main))}
		// The keys fix the draws, so the counts are the same in every run.
		send := func(round string) (failed, toCanary int) {
			before := len(canary.Allocated())
			answers := w.askAtOnce(200, func(i int) answer { return recipeMatch(w, d, fmt.Sprint(round, i), 0) })
			answers = slices.DeleteFunc(answers, func(a answer) bool { return a.err == nil })
			return len(answers), len(canary.Allocated()) - before
		}
		failed, toCanary := send("usual")
		if failed > 0 || toCanary < 4 || toCanary > 18 {
			w.Errorf("of 200 calls, %d failed and %d went to the canary", failed, toCanary)
		}
		main.SetFull(true)
		failed, toCanary = send("full")
		if failed != 200-toCanary || toCanary < 4 || toCanary > 18 {
			w.Errorf("of 200 calls with main full, %d failed and %d went to the canary", failed, toCanary)
		}
		main.SetFull(false)
		canary.SetDown(true)
		failed, _ = send("down")
		want(w, "failures with the canary down", failed, 0)
	})
}

func TestRecipeDeadlines(t *testing.T) {
	inWorld(t, func(w *world) {
		eu := recipeCluster(w, "eu", 9)
		us := recipeCluster(w, "us", 9)
		d := director{w.router()}

		eu.SetDelay(3 * time.Second)
		recipeServer(w, recipeMatch(w, d, "slow", time.Second), "eu", 4*time.Second)
		recipeError(w, w.askWithin(time.Second, d.router).err, allocator.ErrOutcomeUnknown)
		eu.SetDelay(0)
		w.pass(time.Minute)
		want(w, "orphans", len(w.reported()), 1)

		eu.SetFull(true)
		recipeServer(w, recipeMatch(w, d, "full", 0), "us", 2*recipeBatch)
		us.SetFull(true)
		late := recipeMatch(w, d, "late", 5200*time.Millisecond)
		recipeError(w, late.err, allocator.ErrNoCapacity)
		want(w, "the deadline cut it", errors.Is(late.err, context.DeadlineExceeded), false)
		want(w, "searches after a wait", d.router.Status().OrphanSearches, 0)
	})
}

func TestRecipeDeadlinesAllowForASilentCluster(t *testing.T) {
	inWorld(t, func(w *world) {
		eu := recipeCluster(w, "eu", 9)
		recipeCluster(w, "us", 9)
		d := director{w.router()}
		eu.SetSilent(true)
		recipeServer(w, recipeMatch(w, d, "first", 0), "us", 2*time.Second+recipeBatch)
		recipeServer(w, recipeMatch(w, d, "known", 0), "us", recipeBatch)
	})
}

func TestRecipeCancel(t *testing.T) {
	withEitherAllocator(t, func(w *world, eu *allocatortest.Cluster, isOurs bool) {
		d := director{w.router()}
		recipeServer(w, recipeMatch(w, d, "m", 0), "eu-1", recipeBatch)
		want(w, "cancelling", d.cancel(w.Context(), "m"), nil)
		want(w, "cancelling again", d.cancel(w.Context(), "m"), nil)
		gs, _ := eu.Server("eu-1")
		want(w, "shut down", gs.Shutdown, isOurs)
		want(w, "left to the reaper", gs.IsReapable(), !isOurs)
		recipeServer(w, recipeMatch(w, d, "m", 0), "eu-2", recipeBatch)

		waiting := w.start(func() answer { return recipeMatch(w, d, "late", time.Minute) })
		w.pass(3 * time.Second)
		want(w, "cancelling a wait", d.cancel(w.Context(), "late"), nil)
		recipeError(w, waiting().err, allocator.ErrCanceled)
	})
}

func TestRecipeCrash(t *testing.T) {
	withEitherAllocator(t, func(w *world, eu *allocatortest.Cluster, isOurs bool) {
		d := director{w.router()}
		serverFor := func() answer { return recipeAnswer(func() (*reply, error) { return d.serverFor(w.Context(), "m") }) }
		recipeServer(w, serverFor(), "eu-1", recipeBatch)
		recipeServer(w, serverFor(), "eu-1", 0)
		eu.Crash("eu-1")
		if isOurs {
			recipeServer(w, serverFor(), "eu-2", 0)
			return
		}
		recipeServer(w, serverFor(), "eu-1", 0)
		want(w, "unconfirmed", ask(w.Context(), d.router, matchRequest("m"), key("m")).Unconfirmed, true)
	})
}

func TestRecipeRestart(t *testing.T) {
	withEitherAllocator(t, func(w *world, eu *allocatortest.Cluster, isOurs bool) {
		memory := storetest.NewMemory()
		var options []allocator.Option
		if !isOurs {
			options = append(options, allocator.WithStore(memory))
		}
		before := director{w.router(options...)}
		recipeServer(w, recipeMatch(w, before, "placed", 0), "eu-1", recipeBatch)
		recipeServer(w, recipeMatch(w, before, "crashed", 0), "eu-2", recipeBatch)
		before.router.Close()
		eu.Crash("eu-2")
		w.pass(time.Minute)

		after := director{w.router(options...)}
		resume := func(id string) string {
			server, over, err := after.resume(w.Context(), id)
			return fmt.Sprintf("%q over=%t %v", server.GetGameServerName(), over, err)
		}
		want(w, "a match that runs", resume("placed"), `"eu-1" over=false <nil>`)
		want(w, "a match with no server", resume("unplaced"), `"" over=false <nil>`)
		if isOurs {
			want(w, "a match that has crashed", resume("crashed"), `"" over=true <nil>`)
		}
		want(w, "servers in play", taken(eu), 1)

		memory.SetState(storetest.Down)
		eu.SetDown(true)
		_, _, err := after.resume(w.Context(), "unplaced")
		recipeError(w, err, allocator.ErrUnavailable)
	})
}
