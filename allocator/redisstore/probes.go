package redisstore

import (
	"sync"
	"time"
)

// probeExpiry outlasts most outages, so that a store which comes back empty is noticed.
const probeExpiry = time.Hour

// probes notices that a shard was emptied, by the new value that its probe then gets.
type probes struct {
	mu        sync.Mutex
	last      [shards]sighting
	emptiedAt time.Time
}

type sighting struct {
	value string
	at    time.Time
}

func (p *probes) sawProbe(shard int, value string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	last := p.last[shard]
	mayHaveExpired := now.Sub(last.at) >= probeExpiry
	if value != last.value && !mayHaveExpired {
		p.emptiedAt = now
	}
	p.last[shard] = sighting{value, now}
}

func (p *probes) EmptiedAt() time.Time {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.emptiedAt
}
