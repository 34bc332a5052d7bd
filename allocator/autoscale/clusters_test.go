package autoscale_test

import (
	"testing"
	"time"
)

func TestOnlyTheCheaperClusterGrows(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.cluster("a"), w.cluster("b")
		dear := w.fleet(b, "buffer=0&max=400", spec{})
		cheap := w.fleet(a, "buffer=0&max=400", spec{})
		w.serve(arena(), evenly(50, time.Second)) // before either has asked
		between(w, "started in the cheaper", cheap.Stats().Started, 50, 55)
		between(w, "started in the dearer", dear.Stats().Started, 0, 0)
	})
}

func TestTheDearerClusterOnlyRefillsItsBuffer(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.cluster("a"), w.cluster("b")
		cheap, dear := w.fleet(a, "buffer=5&max=400", spec{}), w.fleet(b, "buffer=5&max=400", spec{})
		w.settle()
		w.serve(arena(), evenly(50, 5*time.Second))
		time.Sleep(boot)
		between(w, "started in both", cheap.Stats().Started+dear.Stats().Started, 50, 70)
		between(w, "spare in the dearer", dear.Stats().Replicas()-len(b.Allocated()), 5, 5)
	})
}

func TestTheDearerClusterTakesWhatIsOverTheMax(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.cluster("a"), w.cluster("b")
		cheap, dear := w.fleet(a, "buffer=0&max=30", spec{}), w.fleet(b, "buffer=0&max=400", spec{})
		w.settle()
		_, longest := w.serve(arena(), evenly(50, 5*time.Second))
		between(w, "the longest wait", longest, boot, 2*boot)
		between(w, "started in the cheaper", cheap.Stats().Started, 30, 30)
		between(w, "started in the dearer", dear.Stats().Started, 20, 25)
	})
}

func TestAStreamOverTheMaxIsForecastInTheDearerCluster(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.cluster("a"), w.cluster("b")
		w.fleet(a, "buffer=0&max=30", spec{})
		w.fleet(b, "buffer=0&max=1000", spec{})
		w.settle()
		played := w.play(arena(), evenly(300, 100*time.Second), time.Minute)
		between(w, "percent that took a boot", played.percentWaitingAfter(4*boot), 0, 5)
		w.wantReason("at_max")
	})
}

func TestEqualClustersShareTheMatches(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.cluster("a"), w.cluster("b")
		w.policies[1].Priority = w.policies[0].Priority
		quick, slow := w.fleet(a, "buffer=0&max=400", spec{Boot: boot / 2}), w.fleet(b, "buffer=0&max=400", spec{})
		w.settle()
		w.serve(arena(), evenly(100, 0))
		between(w, "started in one", quick.Stats().Started, 25, 75)
		between(w, "started in both", quick.Stats().Started+slow.Stats().Started, 100, 115)
	})
}

func TestAClusterThatIsDownOrDrainedStartsNothing(t *testing.T) {
	for _, drained := range []bool{false, true} {
		inWorld(t, func(w *world) {
			a, b := w.cluster("a"), w.cluster("b")
			if drained {
				w.policies[0].Weight = 0
			} else {
				a.SetDown(true)
			}
			cheap, dear := w.fleet(a, "buffer=0&max=400", spec{}), w.fleet(b, "buffer=0&max=400", spec{})
			w.settle()
			w.serve(arena(), evenly(50, 5*time.Second))
			between(w, "started in the cheaper", cheap.Stats().Started, 0, 0)
			between(w, "started in the dearer", dear.Stats().Started, 50, 55)
			w.wantReason("closed")
		})
	}
}

func TestAFleetThatDoesNotDeliverIsPassedOverUntilItDoes(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.cluster("a"), w.cluster("b")
		cheap, dear := w.fleet(a, "buffer=1&max=400", spec{}), w.fleet(b, "buffer=0&max=400", spec{})
		w.settle()
		cheap.SetStuck(true)
		_, longest := w.serve(arena(), evenly(20, 0))
		between(w, "the longest wait", longest, 3*boot, 6*boot)
		w.wantReason("not_delivering")

		time.Sleep(5 * time.Minute)
		_, longest = w.serve(arena(), evenly(20, 0))
		between(w, "the longest wait once that is known", longest, boot, 2*boot)

		cheap.SetStuck(false)
		time.Sleep(boot)
		before := dear.Stats().Started
		w.serve(arena(), evenly(20, 0))
		between(w, "started in the dearer afterwards", dear.Stats().Started-before, 0, 0)
	})
}

func TestAnOnlyFleetKeepsItsDemandWhileItDoesNotDeliver(t *testing.T) {
	inWorld(t, func(w *world) {
		fleet := w.fleet(w.cluster("a"), "buffer=0&max=400", spec{})
		fleet.SetStuck(true)
		time.AfterFunc(200*time.Second, func() { fleet.SetStuck(false) })
		_, longest := w.serve(arena(), evenly(20, 0))
		between(w, "the longest wait", longest, 200*time.Second, 205*time.Second)
		between(w, "servers started", fleet.Stats().Started, 20, 22)
	})
}

func TestAFleetWhoseAutoscalerHasStoppedIsPassedOver(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.cluster("a"), w.cluster("b")
		cheap := w.fleet(a, "buffer=0&max=400", spec{})
		w.fleet(b, "buffer=0&max=400", spec{})
		w.settle()
		cheap.Close()
		_, longest := w.serve(arena(), evenly(20, 0))
		between(w, "the longest wait", longest, boot, 3*boot)
	})
}
