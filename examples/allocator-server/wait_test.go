package main

import (
	"testing"

	"github.com/allocrouter/allocrouter/allocator/allocatortest"
)

// startWaiter returns the answer to come of a call that has found cluster full.
func (s *site) startWaiter(cluster *allocatortest.Cluster) <-chan string {
	need(s.TB, "curl", "apt install curl")
	answer := make(chan string, 1)
	before := cluster.Calls()
	go func() { answer <- s.post("{}", "-H", "allocrouter-wait: 1h") }()
	s.until("the wait", func() bool { return cluster.Calls() > before+1 })
	return answer
}

func TestAWaitForTheLocalAllocator(t *testing.T) {
	home := allocatortest.New(t, "home")
	eu := allocatortest.New(t, "eu", allocatortest.WithServers(5))
	s := newSite(t, eu)
	s.start(s.localArgs(home, "--max-waiters", "1", "--max-calls", "1")...)
	answer := s.startWaiter(home)
	s.expect(s.post("{}", "-H", "allocrouter-wait: 1h"), " 503", "OVERLOADED")
	// The waiter has left the only slot to these.
	s.expect(s.post("{}", "-H", "allocrouter-in-cluster: eu"), `"eu-1"`)
	s.expect(s.post("{}", "-H", "allocrouter-latency: 50ms", "-H", "allocrouter-pings: eu=20ms"), `"eu-2"`)
	home.AddServers(1, allocatortest.GameServer{})
	s.expect(<-answer, `"home-1"`, "allocrouter-waited: ")
}

func TestSIGTERMTellsWaitersToTryAgain(t *testing.T) {
	eu := allocatortest.New(t, "eu")
	s := newSite(t, eu).start()
	answer := s.startWaiter(eu)
	s.stop()
	s.expect(<-answer, " 503", "allocrouter-reason: CLOSED", "retry-after: 1", "try again")
}
