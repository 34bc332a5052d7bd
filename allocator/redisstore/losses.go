package redisstore

import (
	"fmt"
	"sync"
	"time"
)

// losses finds lost records by comparing each sighting of a shard with the one before.
type losses struct {
	mu    sync.Mutex
	last  [shards]sighting
	at    time.Time
	cause string
}

// sighting is what one Check saw of one shard.
type sighting struct {
	at        time.Time
	probe     string // keeps its value for as long as the shard keeps its data
	epoch     string
	evictions uint64 // by the shard's server, since it started
	policy    string // its maxmemory-policy, if it has evicted
}

func (l *losses) note(shard int, now sighting) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if cause := lossBetween(l.last[shard], now); cause != "" {
		l.at = now.at
		l.cause = cause
	}
	l.last[shard] = now
}

func (l *losses) latest() (at time.Time, cause string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.at, l.cause
}

// lossBetween says what lost records between two sightings, or returns "" if none shows.
func lossBetween(before, now sighting) string {
	sameServer := now.epoch == before.epoch
	probeMayHaveExpired := now.at.Sub(before.at) >= probeExpiry
	switch {
	case sameServer && now.evictions > before.evictions:
		return fmt.Sprintf("the server evicted keys under maxmemory-policy %s; set it to noeviction, and raise maxmemory", now.policy)
	case now.probe == before.probe || probeMayHaveExpired:
		return ""
	case now.epoch == "":
		return "the server lost its data"
	case sameServer:
		return "the server was flushed"
	default:
		return "the server restarted or failed over without its data; give it a replica or an append-only file"
	}
}
