package main

import (
	"encoding/gob"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/mtls"
	"github.com/allocrouter/allocrouter/policy"
)

const (
	childVariable = "ALLOCROUTER_BENCH_CLUSTERS"
	fleetLabel    = "agones.dev/fleet"
)

type manifests struct {
	Policies []policy.Policy
	Secrets  []mtls.Secret
}

// fakeSpec says which fake clusters to run.
type fakeSpec struct {
	Clusters int
	// Direct has them play our own allocator, and Endless make up their servers.
	Direct, Endless bool
	// Batches is Agones' batch interval, and Delay is added to each answer.
	Batches, Delay time.Duration
	// Padding is the size of an annotation on each server, and so in each reply.
	Padding int
}

// supply adds Ready servers to a fleet of one cluster.
type supply struct {
	Cluster, Servers int
	Fleet            string
}

// fakes are clusters in a process of their own, so that they share no scheduler
// and no CPU time with the callers. Their policies all have the priority 1.
type fakes struct {
	manifests
	child   *exec.Cmd
	input   io.Closer
	send    *gob.Encoder
	receive *gob.Decoder
}

func startFakes(spec fakeSpec) (*fakes, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	child := exec.Command(self)
	child.Env = append(os.Environ(), childVariable+"=1")
	child.Stderr = os.Stderr
	input, err := child.StdinPipe()
	if err != nil {
		return nil, err
	}
	output, err := child.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := child.Start(); err != nil {
		return nil, err
	}
	f := &fakes{child: child, input: input, send: gob.NewEncoder(input), receive: gob.NewDecoder(output)}
	if err := f.send.Encode(spec); err != nil {
		return nil, err
	}
	if err := f.receive.Decode(&f.manifests); err != nil {
		return nil, fmt.Errorf("starting the fake clusters: %w", err)
	}
	return f, nil
}

// add returns once the servers are there.
func (f *fakes) add(more supply) error {
	if err := f.send.Encode(more); err != nil {
		return err
	}
	return f.receive.Decode(new(bool))
}

func (f *fakes) close() {
	f.input.Close()
	_ = f.child.Wait()
}

// serveClustersIfChild does not return in the child, which ends with its input.
func serveClustersIfChild() {
	if os.Getenv(childVariable) == "" {
		return
	}
	if err := serveFakes(gob.NewDecoder(os.Stdin), gob.NewEncoder(os.Stdout)); err != nil {
		log.Fatal(err)
	}
	os.Exit(0)
}

func serveFakes(receive *gob.Decoder, send *gob.Encoder) error {
	var spec fakeSpec
	if err := receive.Decode(&spec); err != nil {
		return err
	}
	var running []*allocatortest.Cluster
	var m manifests
	for i := range spec.Clusters {
		cluster, err := allocatortest.Start(fmt.Sprint("cluster-", i), spec.options()...)
		if err != nil {
			return err
		}
		cluster.SetDelay(spec.Delay)
		running = append(running, cluster)
		m.Policies = append(m.Policies, cluster.Policy(1, 100))
		m.Secrets = append(m.Secrets, cluster.Secret())
	}
	err := send.Encode(m)
	annotations := map[string]string{"padding": strings.Repeat("x", spec.Padding)}
	for err == nil {
		var more supply
		if receive.Decode(&more) != nil {
			return nil //nolint:nilerr // the input has ended
		}
		like := allocatortest.GameServer{Labels: map[string]string{fleetLabel: more.Fleet}, Annotations: annotations}
		running[more.Cluster].AddServers(more.Servers, like)
		err = send.Encode(true)
	}
	return err
}

func (s fakeSpec) options() []allocatortest.Option {
	options := []allocatortest.Option{allocatortest.WithBatches(s.Batches)}
	if s.Direct {
		options = append(options, allocatortest.WithDirect())
	}
	if s.Endless {
		options = append(options, allocatortest.WithEndlessServers())
	}
	return options
}
