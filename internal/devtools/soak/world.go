package main

import (
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/internal/devtools/rig"
	"github.com/allocrouter/allocrouter/mtls"
	"github.com/allocrouter/allocrouter/policy"
)

const (
	stepEvery = time.Second
	// One cluster is spared for this many steps, and its successor for the later half of
	// them too. So every call has a cluster that has room from its start to its end.
	havenSteps = 20
)

// world is the fake clusters and what happens to them.
type world struct {
	rig      *rig.Rig
	random   *rand.Rand
	books    *books
	clusters []*allocatortest.Cluster
	policies []policy.Policy
	removed  int // the index of the policy that is left out, or -1
	steps    int
	events   map[string]int
}

func startWorld(r *rig.Rig, seed uint64) (*world, error) {
	w := &world{rig: r, random: rand.New(rand.NewPCG(seed, 0)), books: newBooks(), removed: -1, events: map[string]int{}}
	for i, shape := range []allocatortest.Option{allocatortest.WithEndpoints(2), allocatortest.WithSharedPort(), allocatortest.WithoutHealth(), allocatortest.WithEndpoints(1)} {
		cluster, err := allocatortest.Start(string(rune('a'+i)), shape, allocatortest.WithServers(spareServers), allocatortest.WithInterceptor(w.books.watchMarks))
		if err != nil {
			w.close()
			return nil, err
		}
		w.clusters, w.policies = append(w.clusters, cluster), append(w.policies, cluster.Policy(int32(i/2), 100))
		w.books.clusters[cluster.Name()] = cluster
	}
	return w, w.publish()
}

func (w *world) close() {
	for _, cluster := range w.clusters {
		cluster.Close()
	}
}

func (w *world) publish() error {
	var secrets []mtls.Secret
	for _, cluster := range w.clusters {
		secrets = append(secrets, cluster.Secret())
	}
	policies := slices.Clone(w.policies)
	if w.removed >= 0 {
		policies = slices.Delete(policies, w.removed, w.removed+1)
	}
	return w.rig.WriteManifests(policies, secrets)
}

func (w *world) heal(i int) {
	cluster := w.clusters[i]
	cluster.SetDown(false)
	cluster.SetSilent(false)
	cluster.SetFull(false)
	cluster.SetRejectClients(false)
	cluster.SetDelay(0)
	cluster.LoseReplies(0)
	if w.removed == i {
		w.removed = -1
	}
}

func (w *world) healAll() error {
	for i := range w.clusters {
		w.heal(i)
	}
	return w.publish()
}

// step changes one cluster, and every other time the configuration.
func (w *world) step() error {
	w.steps++
	haven, next := w.steps/havenSteps%len(w.clusters), (w.steps+havenSteps/2)/havenSteps%len(w.clusters)
	i := w.random.IntN(len(w.clusters))
	w.heal(next)
	w.heal(i)
	cluster := w.clusters[i]
	if i != haven && i != next {
		w.happen([]event{
			{"died", func() { cluster.SetDown(true) }},
			{"went silent", func() { cluster.SetSilent(true) }},
			{"slowed down", func() { cluster.SetDelay(time.Duration(w.random.Int64N(int64(time.Second)))) }},
			{"filled up", func() { cluster.SetFull(true) }},
			{"rejected our certificate", func() { cluster.SetRejectClients(true) }},
			{"lost replies", func() { cluster.LoseReplies(10) }},
			{"lost its policy", func() { w.removed = i }},
		})
	}
	if w.steps%2 == 1 {
		return nil // the server takes a file only once it has stopped changing
	}
	var err error
	w.happen([]event{
		{"changed its priority and weight", func() { w.policies[i].Priority, w.policies[i].Weight = w.random.Int32N(3), 1+w.random.Int64N(100) }},
		{"renewed its Secret", func() { cluster.RenewSecret() }},
		{"the server renewed its certificate", func() { err = w.rig.RenewServerCertificate() }},
	})
	return errors.Join(err, w.publish())
}

type event struct {
	name  string
	apply func()
}

func (w *world) happen(oneOf []event) {
	e := oneOf[w.random.IntN(len(oneOf))]
	w.events[e.name]++
	e.apply()
}
