package valkeytest

import "strconv"

// Pair is a primary and its replica.
type Pair struct {
	Primary *Server
	Replica *Server
}

// Sync waits until the replica has every write so far.
func (p *Pair) Sync() {
	p.Primary.t.Helper()
	p.Replica.waitFor("the replica to connect", func() bool {
		return p.Replica.Info("master_link_status") == "up"
	})
	written := p.Primary.offset()
	p.Replica.waitFor("the replica to catch up", func() bool { return p.Replica.offset() >= written })
}

// StopReplication keeps later writes from the replica, so that a Failover loses them.
func (p *Pair) StopReplication() {
	p.Primary.t.Helper()
	p.Sync()
	p.Replica.Pause()
	p.Primary.Do("CLIENT", "KILL", "TYPE", "replica")
}

// losePrimary returns the replica, which is about to be the primary.
func (p *Pair) losePrimary() *Server {
	if !p.Primary.paused {
		p.Primary.Kill()
	}
	p.Replica.Resume()
	p.Primary, p.Replica = p.Replica, p.Primary
	return p.Primary
}

// offset counts the bytes of the replication stream that s has sent or applied.
func (s *Server) offset() int {
	s.t.Helper()
	offset, err := strconv.Atoi(s.Info("master_repl_offset"))
	check(s.t, err)
	return offset
}
