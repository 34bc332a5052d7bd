package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/devtools/rig"
)

const (
	replicaCount = 3
	// keyLifetime outlasts any repeat, and keeps the store small.
	keyLifetime = 2 * time.Minute
	// heldCalls is how many calls are sure to be in flight at a kill, each with a server taken.
	heldCalls = 4
	// lastingCall is longer than any call, and so than the effect on one of a store that was away.
	lastingCall = 30 * time.Second
)

// process is one life of a server, and the callers' connections to it.
type process struct {
	*rig.Server
	// conns are several, as one carries only so many calls at once.
	conns  []*grpc.ClientConn
	killed atomic.Bool

	storeIsAway atomic.Bool
	storeBackAt atomic.Int64 // in Unix nanoseconds
}

func (s *soak) startProcess() (p *process, err error) {
	p = new(process)
	logged := func(line rig.LogLine) {
		p.followStore(line, &s.storeOutages)
		s.clusters.ledger.recordLogLine(line)
	}
	command := s.rig.ServerCommand(
		"--store="+s.storeURL, fmt.Sprint("--key-lifetime=", keyLifetime), fmt.Sprint("--max-namespace-calls=", s.limit()))
	command.Env = append(command.Environ(), "GOGC=100") // more garbage would hide a growing heap
	p.Server, err = rig.Start(command, logged)
	if err != nil {
		return nil, err
	}
	for range 1 + s.callers/16 {
		conn, err := rig.Dial(p.Address, s.rig.Client())
		if err != nil {
			return nil, errors.Join(err, p.stop())
		}
		p.conns = append(p.conns, conn)
	}
	return p, nil
}

// followStore notes when the server goes without the store, as it does if a busy machine holds that up.
func (p *process) followStore(line rig.LogLine, outages *atomic.Int64) {
	switch {
	case strings.HasPrefix(line.Msg, "the store is away"):
		outages.Add(1)
		p.storeIsAway.Store(true)
	case line.Msg == "the store is back":
		p.storeBackAt.Store(time.Now().UnixNano())
		p.storeIsAway.Store(false)
	}
}

// mayHaveUnrecordedCalls reports whether the store could lack a record of a call that is in flight.
func (p *process) mayHaveUnrecordedCalls() bool {
	return p.storeIsAway.Load() || time.Since(time.Unix(0, p.storeBackAt.Load())) < lastingCall
}

func (p *process) client(caller int) allocationpb.AllocationServiceClient {
	return allocationpb.NewAllocationServiceClient(p.conns[caller%len(p.conns)])
}

func (p *process) disconnect() {
	for _, conn := range p.conns {
		conn.Close()
	}
}

func (p *process) stop() error {
	p.disconnect()
	if p.killed.Load() {
		return nil
	}
	return p.Stop()
}

// survivor is the server that is never killed, so that what it leaks adds up.
func (s *soak) survivor() *process { return s.replicas[0].Load() }

func (s *soak) onlySurvivor(int) *process { return s.survivor() }

// anyLiving spreads turns over the servers, as a load balancer does.
func (s *soak) anyLiving(turn int) *process {
	if p := s.replicas[turn%replicaCount].Load(); !p.killed.Load() {
		return p
	}
	return s.survivor()
}

func (s *soak) startReplicas() error {
	for i := range s.replicas {
		p, err := s.startProcess()
		if err != nil {
			return err
		}
		s.replicas[i].Store(p)
	}
	return nil
}

func (s *soak) stopReplicas() (err error) {
	for i := range s.replicas {
		if p := s.replicas[i].Load(); p != nil {
			err = errors.Join(err, p.stop())
		}
	}
	return err
}

// killAndRestart takes the two servers other than the survivor in turn.
func (s *soak) killAndRestart(ctx context.Context, l *load) error {
	replica := &s.replicas[1+s.kills%(replicaCount-1)]
	s.kills++
	victim := replica.Load()
	ledger := s.clusters.ledger

	var held sync.WaitGroup
	for range heldCalls {
		held.Go(func() { l.send(ctx, victim, l.newCall(heldCall)) })
	}
	rig.Await(ctx, 2*time.Second, func() bool { return ledger.holding.Load() >= heldCalls })
	victim.killed.Store(true)
	err := victim.Kill()
	ledger.keepLatestMatches()
	held.Wait()
	victim.disconnect()
	if err != nil {
		return err
	}

	restarted, err := s.startProcess()
	if err != nil {
		return err
	}
	replica.Store(restarted)
	return nil
}
