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
	sparedSteps = 20

	noneRemoved = -1
)

// clusters is the fake clusters and what happens to them.
type clusters struct {
	rig      *rig.Rig
	random   *rand.Rand
	ledger   *ledger
	fakes    []*allocatortest.Cluster
	policies []policy.Policy
	removed  int // the index of the policy that is left out
	steps    int
	events   map[string]int
}

func startClusters(r *rig.Rig, seed uint64) (*clusters, error) {
	c := &clusters{
		rig:     r,
		random:  rand.New(rand.NewPCG(seed, 0)),
		ledger:  newLedger(),
		removed: noneRemoved,
		events:  map[string]int{},
	}
	shapes := []allocatortest.Option{
		allocatortest.WithEndpoints(2),
		allocatortest.WithSharedPort(),
		allocatortest.WithoutHealth(),
		allocatortest.WithEndpoints(1),
	}
	for i, shape := range shapes {
		name := string(rune('a' + i))
		fake, err := allocatortest.Start(name, shape,
			allocatortest.WithServers(spareServers), allocatortest.WithInterceptor(c.ledger.intercept))
		if err != nil {
			c.close()
			return nil, err
		}
		c.fakes = append(c.fakes, fake)
		c.policies = append(c.policies, fake.Policy(int32(i/2), 100))
		c.ledger.clusters[name] = fake
	}
	return c, c.writeManifests()
}

func (c *clusters) close() {
	for _, fake := range c.fakes {
		fake.Close()
	}
}

func (c *clusters) writeManifests() error {
	var secrets []mtls.Secret
	for _, fake := range c.fakes {
		secrets = append(secrets, fake.Secret())
	}
	policies := slices.Clone(c.policies)
	if c.removed != noneRemoved {
		policies = slices.Delete(policies, c.removed, c.removed+1)
	}
	return c.rig.WriteManifests(policies, secrets)
}

func (c *clusters) heal(i int) {
	fake := c.fakes[i]
	fake.SetDown(false)
	fake.SetSilent(false)
	fake.SetFull(false)
	fake.SetRejectClients(false)
	fake.SetDelay(0)
	fake.LoseReplies(0)
	if c.removed == i {
		c.removed = noneRemoved
	}
}

func (c *clusters) healAll() error {
	for i := range c.fakes {
		c.heal(i)
	}
	return c.writeManifests()
}

// step changes one cluster, and every other time the configuration.
func (c *clusters) step() error {
	c.steps++
	spared := c.steps / sparedSteps % len(c.fakes)
	sparedNext := (c.steps + sparedSteps/2) / sparedSteps % len(c.fakes)
	i := c.random.IntN(len(c.fakes))
	c.heal(sparedNext)
	c.heal(i)
	if i != spared && i != sparedNext {
		c.injectFault(i)
	}
	if c.steps%2 == 1 {
		return nil // the server takes a file only once it has stopped changing
	}
	return c.changeConfiguration(i)
}

func (c *clusters) injectFault(i int) {
	fake := c.fakes[i]
	c.applyOneOf([]event{
		{"died", func() { fake.SetDown(true) }},
		{"went silent", func() { fake.SetSilent(true) }},
		{"slowed down", func() { fake.SetDelay(time.Duration(c.random.Int64N(int64(time.Second)))) }},
		{"filled up", func() { fake.SetFull(true) }},
		{"rejected our certificate", func() { fake.SetRejectClients(true) }},
		{"lost replies", func() { fake.LoseReplies(10) }},
		{"lost its policy", func() { c.removed = i }},
	})
}

func (c *clusters) changeConfiguration(i int) error {
	var err error
	c.applyOneOf([]event{
		{"changed its priority and weight", func() {
			c.policies[i].Priority = c.random.Int32N(3)
			c.policies[i].Weight = 1 + c.random.Int64N(100)
		}},
		{"renewed its Secret", func() { c.fakes[i].RenewSecret() }},
		{"the server renewed its certificate", func() { err = c.rig.RenewServerCertificate() }},
	})
	return errors.Join(err, c.writeManifests())
}

type event struct {
	name  string
	apply func()
}

func (c *clusters) applyOneOf(events []event) {
	chosen := events[c.random.IntN(len(events))]
	c.events[chosen.name]++
	chosen.apply()
}
