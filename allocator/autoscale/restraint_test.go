package autoscale_test

import (
	"slices"
	"testing"
	"time"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/allocator/store/storetest"
)

// abandoned returns a Fleet that has started 40 servers for matches that gave up just now.
func abandoned(w *world) *allocatortest.Fleet {
	fleet := w.fleet(w.cluster("a"), "buffer=0&max=400", spec{})
	w.settle()
	w.play(arena(), evenly(40, 0), 5*time.Second)
	between(w, "replicas at the peak", fleet.Stats().Replicas(), 40, 40)
	return fleet
}

func TestItShrinksSlowlyWhateverRestarts(t *testing.T) {
	for name, restart := range map[string]func(*world){
		"nothing": func(*world) {},
		"routers": (*world).startRouters,
		"store":   func(w *world) { w.store.Empty() },
		"both":    func(w *world) { w.store.Empty(); w.startRouters() },
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				fleet := abandoned(w)
				time.Sleep(5 * time.Second)
				restart(w)
				time.Sleep(50 * time.Second)
				between(w, "replicas after 55 s", fleet.Stats().Replicas(), 40, 40)
				time.Sleep(2 * time.Minute)
				answers := slices.Compact(fleet.Stats().Answers)
				if want := []int{0, 40, 20, 10, 5, 2, 1, 0}; !slices.Equal(answers, want) {
					w.Errorf("the answers were %v, want %v", answers, want)
				}
			})
		})
	}
}

func TestItNeverShrinksWhileTheStoreIsAway(t *testing.T) {
	for _, state := range []storetest.State{storetest.Down, storetest.Hung, storetest.ReadOnly} {
		inWorld(t, func(w *world) {
			fleet := abandoned(w)
			w.store.SetState(state)
			time.Sleep(10 * time.Minute)
			between(w, "replicas during the outage", fleet.Stats().Replicas(), 40, 40)
			w.wantReason("incomplete")
			w.store.SetState(storetest.Up)
			time.Sleep(3 * time.Minute)
			between(w, "replicas afterwards", fleet.Stats().Replicas(), 0, 0)
		})
	}
}

func TestItStillGrowsWhileTheStoreIsAway(t *testing.T) {
	inWorld(t, func(w *world) {
		w.fleet(w.cluster("a"), "buffer=0&max=400", spec{})
		w.settle()
		w.store.SetState(storetest.Down)
		w.serve(arena(), evenly(30, 0))
	})
}

func TestEndedMatchesAreNotReplaced(t *testing.T) {
	inWorld(t, func(w *world) {
		fleet := w.fleet(w.cluster("a"), "buffer=0&max=400", spec{Match: 20 * time.Second})
		w.settle()
		w.serve(arena(), evenly(50, 0))
		time.Sleep(30 * time.Second)
		between(w, "replicas", fleet.Stats().Replicas(), 0, 2)
	})
}

func TestWhichFleetARequestGrows(t *testing.T) {
	expression := func(key string, operator allocationpb.LabelMatchExpressions_Operator, values ...string) *request {
		expressions := []*allocationpb.LabelMatchExpressions{{Key: key, Operator: operator, Values: values}}
		return &request{GameServerSelectors: []*selector{{MatchExpressions: expressions}}}
	}
	backfill, tooLarge, otherTenant, second := room(), room(), arena(), labelled("agones.dev/fleet", "gone")
	backfill.GameServerSelectors = backfill.GameServerSelectors[:1]
	tooLarge.GameServerSelectors[1].Counters["rooms"].MinAvailable = 11
	otherTenant.Namespace = "tenant"
	second.GameServerSelectors = append(second.GameServerSelectors, labelled("agones.dev/fleet", "duel").GameServerSelectors...)
	for name, c := range map[string]struct {
		request *request
		grows   string
	}{
		"any server":                     {&request{}, "arena"},
		"by name":                        {labelled("agones.dev/fleet", "duel"), "duel"},
		"by name and a template's label": {labelled("agones.dev/fleet", "duel", "version", "2"), "duel"},
		"by the Fleet's label":           {labelled("mode", "duel"), "duel"},
		"by In":                          {expression("agones.dev/fleet", allocationpb.LabelMatchExpressions_In, "gone", "duel"), "duel"},
		"by NotIn":                       {expression("agones.dev/fleet", allocationpb.LabelMatchExpressions_NotIn, "arena"), "duel"},
		"by Exists":                      {expression("mode", allocationpb.LabelMatchExpressions_Exists), "duel"},
		"by DoesNotExist":                {expression("mode", allocationpb.LabelMatchExpressions_DoesNotExist), "arena"},
		"by its second selector":         {second, "duel"},
		"a mistyped fleet":               {labelled("agones.dev/fleet", "arnea"), ""},
		"a label that no Fleet has":      {labelled("mode", "race"), ""},
		"a backfill":                     {backfill, ""},
		"more room than a server has":    {tooLarge, ""},
		"policies that lead elsewhere":   {otherTenant, ""},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				cluster := w.cluster("a")
				tenant := w.policies[0]
				tenant.Namespace, tenant.TargetNamespace = "tenant", "tenant"
				w.policies = append(w.policies, tenant)
				fleets := map[string]*allocatortest.Fleet{
					"arena": w.fleet(cluster, "buffer=1&max=400", spec{Boot: time.Minute}),
					"duel":  w.fleet(cluster, "buffer=1&max=400", spec{Boot: time.Minute, Name: "duel", Labels: map[string]string{"mode": "duel"}}),
				}
				w.settle()
				w.play(c.request, evenly(9, 0), 8*time.Second)
				for name, fleet := range fleets {
					want := 1
					if name == c.grows {
						want += 9
					}
					between(w, "started in "+name, fleet.Stats().Started, want, want)
				}
			})
		})
	}
}

func TestASelectorThatNoServerMatchesStopsStartingThem(t *testing.T) {
	inWorld(t, func(w *world) {
		fleet := w.fleet(w.cluster("a"), "buffer=0&max=400", spec{})
		w.settle()
		go w.play(labelled("agones.dev/fleet", "arena", "version", "typo"), evenly(600, 10*time.Minute), time.Minute)
		time.Sleep(time.Minute)
		early := fleet.Stats().Started
		between(w, "started before it could know", early, 1, 50)
		time.Sleep(7 * time.Minute)
		w.wantReason("unmatched")
		between(w, "started since", fleet.Stats().Started-early, 0, 1)
		between(w, "replicas", fleet.Stats().Replicas(), 0, 1)
		_, longest := w.serve(arena(), evenly(10, 0))
		between(w, "the wait of good callers", longest, boot, 2*boot)
		time.Sleep(4 * time.Minute)
	})
}

func TestASelectorCountsAgainOnceItIsServed(t *testing.T) {
	inWorld(t, func(w *world) {
		cluster := w.cluster("a")
		old := w.fleet(cluster, "buffer=1&max=400", spec{})
		w.settle()
		next := labelled("agones.dev/fleet", "arena", "version", "2")
		w.play(next, evenly(1, 0), 20*time.Second)
		w.wantReason("unmatched")

		old.Close() // a rollout
		for _, server := range cluster.Servers() {
			cluster.Release(server.Name)
		}
		w.fleet(cluster, "buffer=1&max=400", spec{Template: allocatortest.GameServer{Labels: map[string]string{"version": "2"}}})
		_, longest := w.serve(next, evenly(30, 0))
		between(w, "the longest wait", longest, boot, 3*boot)
	})
}
