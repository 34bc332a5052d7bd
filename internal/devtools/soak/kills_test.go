//go:build soak

package soak

import (
	"net"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/allocrouter/allocrouter/internal/devtools/rig"
)

const (
	// rushSize is how many matches start just before a kill, so that it finds calls at every stage.
	rushSize = 12
	// heldCalls is how many of a router's calls are sure to have taken a server when it is killed.
	heldCalls = 2
)

// replica is an allocator-server that keeps its address when it is restarted.
type replica struct {
	address string
	flags   []string
	current atomic.Pointer[process]
}

// process is one life of a replica.
type process struct {
	*rig.Server
	storeLink storeLink
	killed    atomic.Bool
	// diedUnrecorded is set if it was killed while the store may have lacked some of its attempts.
	diedUnrecorded atomic.Bool
}

func (r *replica) life() *process { return r.current.Load() }

func (s *studio) startReplica(flags ...string) *replica {
	isPolicies := func(flag string) bool { return strings.HasPrefix(flag, "--policies=") }
	r := &replica{flags: append(slices.DeleteFunc(s.rig.ServerFlags(), isPolicies), flags...)}
	s.restart(r)
	r.address = r.life().Address
	_, port, _ := net.SplitHostPort(r.address)
	r.flags = append(r.flags, "--grpc-port="+port, "--http-port="+port)
	s.Cleanup(func() {
		if p := r.life(); !p.killed.Load() {
			s.check(p.Stop())
		}
	})
	return r
}

func (s *studio) restart(r *replica) {
	p := new(process)
	var err error
	p.Server, err = rig.Start(exec.Command(s.rig.Path(rig.ServerProgram), r.flags...), func(line rig.LogLine) { s.read(p, line) })
	s.must(err)
	r.current.Store(p)
}

// read follows a process's log. A panic or a data race arrives as an error.
func (s *studio) read(p *process, line rig.LogLine) {
	if *showLogs {
		s.logf("%s", line.Text)
	}
	switch {
	case line.Level == "ERROR":
		s.Errorf("a server logged: %s %s", line.Msg, line.Error)
	case line.Msg == "orphaned allocation":
		s.ledger.recordOrphan(line)
	case strings.HasPrefix(line.Msg, "the store is away"):
		p.storeLink.set(away)
		s.ledger.count("store outages that a router saw")
	case line.Msg == "the store is back":
		p.storeLink.set(back)
	}
}

func (s *studio) kill(p *process) {
	p.killed.Store(true)
	s.must(p.Kill())
	p.diedUnrecorded.Store(p.storeLink.troubledSince(time.Now()))
}

// rush starts many matches at once, and returns when the first match has got a server since.
func (s *studio) rush() {
	select {
	case <-s.ledger.served:
	default:
	}
	for _, m := range s.drawMatches(rushSize) {
		s.start(m)
	}
	select {
	case <-s.ledger.served:
	case <-time.After(bootTime):
	}
}

func (s *studio) killStore() {
	s.rush()
	s.store.Kill()
	s.logf("The store was killed")
	s.ledger.count("kills of the store")
	time.Sleep(*killEvery / 6)
	s.store.Restart() // empty
}

// killAllocator takes the first endpoint, which has the calls.
func (s *studio) killAllocator() {
	s.rush()
	s.kill(s.allocators[0].life())
	s.logf("An allocator was killed")
	s.ledger.count("kills of an allocator")
	time.Sleep(*killEvery / 6)
	s.restart(s.allocators[0])
}

func (s *studio) killRouter() {
	victim := 1 + s.routerKills%2
	s.routerKills++
	held := s.drawMatches(heldCalls)
	for _, m := range held {
		s.matches.Go(func() { s.sendHeld(m, victim) })
	}
	rig.Await(s.Context(), 2*bootTime, func() bool { return s.stock.holding.Load() >= heldCalls })
	s.rush()
	s.kill(s.routers[victim].life())
	s.logf("A router was killed")
	s.ledger.count("kills of a router")
	s.noteRecorded(held)
	s.restart(s.routers[victim])
}

// noteRecorded looks in the store for the attempts of held calls. One that is there must be found, whatever the dead router's log said.
func (s *studio) noteRecorded(held []*match) {
	const readAll = `local all = {}
for i, key in ipairs(redis.call("KEYS", "*")) do all[i] = redis.call("MGET", key)[1] or "" end
return table.concat(all)`
	records := s.store.Text("EVAL", readAll, "0")
	for _, gs := range s.stock.servers() {
		for _, m := range held {
			if gs.labels[matchLabel] == m.id && strings.Contains(records, gs.labels[attemptLabel]) {
				m.wasRecorded = true
				s.ledger.count("held calls that the store had when their router died")
			}
		}
	}
}

// storeLink is what a router's log has said of the store, which also seems away when the machine is very busy.
type storeLink struct{ troubledUntil atomic.Int64 } // in Unix seconds

// How long trouble lasts after each line. Once the store is back, a router has to write what it lacks.
const (
	away = 24 * time.Hour
	back = 12 * time.Second
)

func (l *storeLink) set(lasts time.Duration) { l.troubledUntil.Store(time.Now().Add(lasts).Unix()) }

func (l *storeLink) troubledSince(t time.Time) bool { return l.troubledUntil.Load() >= t.Unix() }

// storeTroubledSince reports whether any router may have lacked the store, or the store its keys.
func (s *studio) storeTroubledSince(t time.Time) bool {
	return slices.ContainsFunc(s.routers[:], func(r *replica) bool { return r.life().storeLink.troubledSince(t) })
}
