package routes

import (
	"slices"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/allocrouter/allocrouter/allocator/internal/labels"
	"github.com/allocrouter/allocrouter/internal/wire"
)

const (
	// maxKinds bounds the sets of selectors that are remembered, since callers choose them.
	maxKinds = 64
	// supplyMemory is how long an answer counts.
	supplyMemory = time.Minute
	// fullAfter is more than one answer, because under a burst Agones can say "no server" falsely.
	fullAfter = 3
	// samplesPerSecond bounds the served requests that are fingerprinted, which is too costly to do for all.
	samplesPerSecond = 8
	// watchAfterMiss is how long all are, after a "no server". Package health needs their fingerprints then anyway.
	watchAfterMiss = 5 * time.Second
)

// Supply is what a cluster has lately had, and lacked. A kind is the fingerprint of a set of selectors.
type Supply struct {
	// Served and Missed are the kinds by their last answer.
	Served, Missed []uint64
	// FullFor describes the selectors whose last few answers were all "no server".
	FullFor []string
}

// supply remembers the last answer to each kind of request.
type supply struct {
	kinds *simplelru.LRU[uint64, *kind]

	missedAt      time.Time
	sampledSecond int64
	samples       int
}

type kind struct {
	answeredAt time.Time
	misses     int // in a row
	selectors  string
}

func (s *supply) served(req *labels.Request, now time.Time) {
	if now.Unix() != s.sampledSecond {
		s.sampledSecond = now.Unix()
		s.samples = 0
	}
	s.samples++
	if s.samples <= samplesPerSecond || now.Sub(s.missedAt) < watchAfterMiss {
		s.answered(req, now).misses = 0
	}
}

func (s *supply) missed(req *labels.Request, now time.Time) {
	s.missedAt = now
	k := s.answered(req, now)
	k.misses++
	if k.misses == fullAfter {
		k.selectors = wire.DescribeSelectors(req.Selectors())
	}
}

func (s *supply) answered(req *labels.Request, now time.Time) *kind {
	if s.kinds == nil {
		s.kinds, _ = simplelru.NewLRU[uint64, *kind](maxKinds, nil) // fails only for a size below 1
	}
	k, known := s.kinds.Get(req.Fingerprint())
	if !known || k.isOld(now) {
		k = &kind{}
		s.kinds.Add(req.Fingerprint(), k)
	}
	k.answeredAt = now
	return k
}

func (k *kind) isOld(now time.Time) bool { return now.Sub(k.answeredAt) > supplyMemory }

func (s *supply) summary(now time.Time) Supply {
	var summary Supply
	if s.kinds == nil {
		return summary
	}
	for _, fingerprint := range s.kinds.Keys() {
		k, _ := s.kinds.Peek(fingerprint)
		switch {
		case k.isOld(now):
			continue
		case k.misses == 0:
			summary.Served = append(summary.Served, fingerprint)
		default:
			summary.Missed = append(summary.Missed, fingerprint)
		}
		if k.misses >= fullAfter {
			summary.FullFor = append(summary.FullFor, k.selectors)
		}
	}
	slices.Sort(summary.FullFor)
	return summary
}

// LacksAll reports whether the cluster has nothing that callers want, given the
// kinds that any cluster serves. Lacking only what none has, such as a mistyped
// fleet, does not count while other requests are being served.
func (s Supply) LacksAll(servedAnywhere map[uint64]bool) bool {
	isServedElsewhere := func(kind uint64) bool { return servedAnywhere[kind] }
	if len(s.Served) > 0 {
		return false
	}
	return len(servedAnywhere) == 0 || slices.ContainsFunc(s.Missed, isServedElsewhere)
}
