package main

import (
	"encoding/gob"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"

	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/mtls"
	"github.com/allocrouter/allocrouter/policy"
)

const childVariable = "ALLOCROUTER_BENCH_CLUSTERS"

// A request picks its set of clusters by a policy label with one of these names.
const (
	oneCluster   = "one" // needs no label, as its policy comes first
	tenClusters  = "ten"
	failoverPair = "pair"
)

type manifests struct {
	Policies []policy.Policy
	Secrets  []mtls.Secret
}

func (m *manifests) add(cluster *allocatortest.Cluster, priority int32, sets ...string) {
	p := cluster.Policy(priority, 100)
	p.Labels = map[string]string{}
	for _, set := range sets {
		p.Labels[set] = "true"
	}
	m.Policies = append(m.Policies, p)
	m.Secrets = append(m.Secrets, cluster.Secret())
}

// clusters are ten fakes that answer at once, in a process of their own so that
// they share no scheduler with the callers, and a pair here to switch faults on in.
type clusters struct {
	manifests
	preferred, fallback *allocatortest.Cluster
	child               *exec.Cmd
	childInput          io.Closer
}

func startClusters() (*clusters, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	c := &clusters{child: exec.Command(self)}
	c.child.Env = append(os.Environ(), childVariable+"=1")
	c.child.Stderr = os.Stderr
	c.childInput, err = c.child.StdinPipe()
	if err != nil {
		return nil, err
	}
	output, err := c.child.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := c.child.Start(); err != nil {
		return nil, err
	}
	if err := gob.NewDecoder(output).Decode(&c.manifests); err != nil {
		return nil, fmt.Errorf("starting the fake clusters: %w", err)
	}
	c.preferred, err = allocatortest.Start("preferred", allocatortest.WithEndlessServers())
	if err != nil {
		return nil, err
	}
	c.fallback, err = allocatortest.Start("fallback", allocatortest.WithEndlessServers())
	if err != nil {
		return nil, err
	}
	c.add(c.preferred, 1, failoverPair)
	c.add(c.fallback, 2, failoverPair)
	return c, nil
}

func (c *clusters) close() {
	c.preferred.Close()
	c.fallback.Close()
	c.childInput.Close()
	_ = c.child.Wait()
}

// serveClustersIfChild does not return in the child, which ends with its input.
func serveClustersIfChild() {
	if os.Getenv(childVariable) == "" {
		return
	}
	var m manifests
	for i := range 10 {
		cluster, err := allocatortest.Start(fmt.Sprint("cluster-", i), allocatortest.WithEndlessServers())
		if err != nil {
			log.Fatal(err)
		}
		m.add(cluster, 1, tenClusters)
	}
	first := m.Policies[0]
	first.Name = oneCluster
	first.Priority = 0
	first.Labels = nil
	m.Policies = append(m.Policies, first)
	if err := gob.NewEncoder(os.Stdout).Encode(m); err != nil {
		log.Fatal(err)
	}
	_, _ = io.Copy(io.Discard, os.Stdin)
	os.Exit(0)
}
