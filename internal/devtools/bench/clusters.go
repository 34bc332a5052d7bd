package main

import "github.com/allocrouter/allocrouter/allocator/allocatortest"

// A request picks its set of clusters by a policy label with one of these names.
const (
	oneCluster   = "one" // needs no label, as its policy comes first
	tenClusters  = "ten"
	failoverPair = "pair"
)

// clusters are ten fakes that answer at once, and a pair in this process to switch faults on in.
type clusters struct {
	*fakes
	preferred, fallback *allocatortest.Cluster
}

func startClusters(direct bool) (c *clusters, err error) {
	c = new(clusters)
	c.fakes, err = startFakes(fakeSpec{Clusters: 10, Endless: true, Direct: direct})
	if err != nil {
		return nil, err
	}
	first := c.Policies[0]
	first.Name = oneCluster
	first.Priority = 0
	for i := range c.Policies {
		c.Policies[i].Labels = map[string]string{tenClusters: "true"}
	}
	c.Policies = append(c.Policies, first)

	c.preferred, err = c.addToPair("preferred", 1)
	if err != nil {
		return nil, err
	}
	c.fallback, err = c.addToPair("fallback", 2)
	return c, err
}

func (c *clusters) addToPair(name string, priority int32) (*allocatortest.Cluster, error) {
	cluster, err := allocatortest.Start(name, allocatortest.WithEndlessServers())
	if err != nil {
		return nil, err
	}
	p := cluster.Policy(priority, 100)
	p.Labels = map[string]string{failoverPair: "true"}
	c.Policies = append(c.Policies, p)
	c.Secrets = append(c.Secrets, cluster.Secret())
	return cluster, nil
}

func (c *clusters) close() {
	c.preferred.Close()
	c.fallback.Close()
	c.fakes.close()
}
