package valkeytest

import (
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// Cluster is three primaries that share the slots. The first has a replica,
// and those two are its Pair.
type Cluster struct {
	Pair
	// Others are the two primaries without a replica.
	Others []*Server
}

// StartCluster runs the four processes until t ends. It takes over 2 s, for
// which a new node refuses writes.
func StartCluster(t T, options Options) *Cluster {
	t.Helper()
	options.Config = append(slices.Clone(options.Config),
		"cluster-enabled yes",
		"cluster-replica-no-failover yes",
		// Nodes gossip, and so form the Cluster, faster with a short timeout.
		"cluster-node-timeout 1000",
	)
	var nodes []*Server
	for i := range 4 {
		node := Start(t, options)
		node.Do("CLUSTER", "SET-CONFIG-EPOCH", strconv.Itoa(i+1))
		for _, earlier := range nodes {
			node.Do("CLUSTER", "MEET", host, earlier.port)
		}
		nodes = append(nodes, node)
	}
	const slots = 16384
	for i, node := range nodes[:3] {
		command := []string{"CLUSTER", "ADDSLOTS"}
		for slot := i * slots / 3; slot < (i+1)*slots/3; slot++ {
			command = append(command, strconv.Itoa(slot))
		}
		node.Do(command...)
	}

	c := &Cluster{Pair: Pair{Primary: nodes[0], Replica: nodes[3]}, Others: nodes[1:3]}
	primaryID := c.Primary.Text("CLUSTER", "MYID")
	c.Replica.waitFor("the replica to meet its primary", func() bool {
		_, err := c.Replica.try("CLUSTER", "REPLICATE", primaryID)
		return err == nil
	})
	c.Sync()
	for _, node := range nodes {
		node.waitFor("the Cluster to form", node.seesWholeCluster)
		// A busy machine must not look like a failure.
		node.Do("CONFIG", "SET", "cluster-node-timeout", "60000")
	}
	return c
}

func (s *Server) seesWholeCluster() bool {
	nodes := s.Text("CLUSTER", "NODES")
	healthy := strings.Contains(s.Text("CLUSTER", "INFO"), "cluster_state:ok") && !strings.Contains(nodes, "fail?")
	return healthy && strings.Contains(nodes, "slave")
}

// URL returns what redisstore.Open needs to reach the Cluster.
func (c *Cluster) URL() string {
	return c.Primary.url(url.Values{"addr": {c.Others[0].Addr()}})
}

// Failover kills the first primary, unless it is paused, and promotes its replica
// without an election. Primary and Replica change places.
func (c *Cluster) Failover() {
	c.Primary.t.Helper()
	promoted := c.losePrimary()
	promoted.Do("CLUSTER", "FAILOVER", "TAKEOVER")
	for _, node := range c.Others {
		node.waitFor("the news of the failover", func() bool { return node.seesFirstSlotsAt(promoted) })
	}
}

func (s *Server) seesFirstSlotsAt(owner *Server) bool {
	for line := range strings.Lines(s.Text("CLUSTER", "NODES")) {
		if strings.Contains(line, " 0-") {
			return strings.Contains(line, owner.Text("CLUSTER", "MYID"))
		}
	}
	return false
}
