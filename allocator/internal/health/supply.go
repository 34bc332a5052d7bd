package health

import (
	"slices"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// fullRule needs more than one answer, because under a burst Agones can say "no server" falsely.
var fullRule = rule{strikes: 3, firstPause: time.Second, maxPause: time.Second}

const (
	// fullMemory is how long a "no server" steers calls, and statusMemory how long the status shows it.
	fullMemory   = 5 * time.Second
	statusMemory = time.Minute
	// Callers choose the selectors, so the kinds that are remembered and listed have a bound.
	maxKinds       = 1024
	maxListedKinds = 64
	// samplesPerSecond bounds the served requests that are fingerprinted while nothing has been missed.
	samplesPerSecond = 8
)

// supply is the one memory of what a cluster has and lacks. A kind of request is its fingerprint.
type supply struct {
	kinds    *simplelru.LRU[uint64, *kind]
	missedAt time.Time
	misses   int // in a row, of any kind

	sampledSecond int64
	samples       int
}

// kind has a strike for each "no server" since the last success.
type kind struct {
	breaker
	answeredAt time.Time
	selectors  string
}

func (k *kind) isOld(now time.Time) bool { return now.Sub(k.answeredAt) > statusMemory }

func (s *supply) served(req Request, now time.Time) {
	s.misses = 0
	if now.Unix() != s.sampledSecond {
		s.sampledSecond = now.Unix()
		s.samples = 0
	}
	s.samples++
	if s.samples <= samplesPerSecond || now.Sub(s.missedAt) <= statusMemory {
		s.answered(req, now).reset()
	}
}

func (s *supply) missed(req Request, now time.Time) {
	s.missedAt = now
	s.misses++
	k := s.answered(req, now)
	if k.strike(fullRule, now) {
		k.selectors = req.DescribeSelectors()
	}
}

func (s *supply) answered(req Request, now time.Time) *kind {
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

// lacking returns nil unless req has lately got "no server".
func (s *supply) lacking(req Request, now time.Time) *kind {
	if now.Sub(s.missedAt) > fullMemory { // spares the fingerprint in the usual case
		return nil
	}
	k, known := s.kinds.Get(req.Fingerprint())
	if !known || k.strikes == 0 || now.Sub(k.answeredAt) > fullMemory {
		return nil
	}
	return k
}

// Supply is what a cluster has lately had, and lacked.
type Supply struct {
	// Served and Missed are the kinds of request, by their last answer.
	Served, Missed []uint64
	// FullFor describes the selectors whose last few answers were all "no server".
	FullFor []string

	keepsMissing bool
}

func (s *supply) summary(now time.Time) Supply {
	summary := Supply{keepsMissing: s.misses >= fullRule.strikes && now.Sub(s.missedAt) <= fullMemory}
	if s.kinds == nil {
		return summary
	}
	for _, fingerprint := range slices.Backward(s.kinds.Keys()) {
		k, _ := s.kinds.Peek(fingerprint)
		switch {
		case k.isOld(now):
			continue
		case k.strikes == 0:
			summary.Served = append(summary.Served, fingerprint)
		default:
			summary.Missed = append(summary.Missed, fingerprint)
		}
		if k.open && len(summary.FullFor) < maxListedKinds {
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
	if !s.keepsMissing || len(s.Served) > 0 {
		return false
	}
	return len(servedAnywhere) == 0 || slices.ContainsFunc(s.Missed, isServedElsewhere)
}
