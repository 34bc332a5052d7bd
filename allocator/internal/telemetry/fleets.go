package telemetry

import (
	"maps"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/allocrouter/allocrouter/allocator/internal/recent"
)

// Callers choose the names of fleets, so only some get series of their own. A
// fleet is proven once it has given a server, which a mistyped one never does.
// The two kinds have separate limits, and a fleet that falls idle loses its place.
const (
	maxProvenFleets   = 256
	maxUnprovenFleets = 32
	provenLifetime    = 24 * time.Hour
	unprovenLifetime  = 15 * time.Minute
	// maxFleetClusters bounds the pairs of a fleet and a cluster. The unproven may fill only half.
	maxFleetClusters = 2048
	// maxFleetName is the longest that a label's value can be.
	maxFleetName = 63
)

// otherFleets stands for all the rest. No fleet or namespace can have that name.
var otherFleets = Fleet{Namespace: "(other)", Name: "(other)"}

// Fleet names a fleet in metrics.
type Fleet struct {
	// Namespace is that of the requests.
	Namespace string
	// Name is empty for requests whose selectors name no fleet.
	Name string
}

func (f Fleet) isValid() bool {
	return len(f.Name) <= maxFleetName && utf8.ValidString(f.Name) && len(f.Namespace) <= maxFleetName && utf8.ValidString(f.Namespace)
}

// ending is a call's result or an attempt's outcome, in the few words that a fleet's series have.
type ending int

const (
	allocated ending = iota
	noCapacity
	failed
	endings
)

var endingNames = [endings]string{"allocated", "no_capacity", "failed"}

func endingOf(outcome string) ending {
	switch outcome {
	case "allocated", "recovered":
		return allocated
	case "no_capacity":
		return noCapacity
	default:
		return failed
	}
}

// endingCounts counts endings, in all and lately.
type endingCounts struct {
	total  [endings]int64
	recent [endings]recent.Counter
}

func (c *endingCounts) add(end ending, now time.Time) {
	c.total[end]++
	c.recent[end].Add(now)
}

type fleetCounts struct {
	proven   bool
	usedAt   time.Time
	calls    endingCounts
	attempts map[string]*endingCounts // by cluster
}

// fleets is the fleets that have series of their own.
type fleets struct {
	mu    sync.Mutex
	known map[Fleet]*fleetCounts
	// These count what is in known, but for otherFleets.
	proven, unproven, pairs int
	expiredAt               time.Time
}

func (fs *fleets) countAttempt(fleet Fleet, cluster string, end ending, now time.Time) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	_, counts := fs.admitLocked(fleet, end == allocated, now)
	if counts.attempts[cluster] == nil && !fs.admitPairLocked(counts) {
		counts = fs.othersLocked(now)
	}
	if counts.attempts[cluster] == nil {
		counts.attempts[cluster] = &endingCounts{}
	}
	counts.attempts[cluster].add(end, now)
}

// countCall admits no fleet, so that a request which no cluster was asked for takes no place.
func (fs *fleets) countCall(fleet Fleet, end ending, now time.Time) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	counts := fs.known[fleet]
	if counts == nil {
		counts = fs.othersLocked(now)
	}
	counts.usedAt = now
	counts.calls.add(end, now)
}

// admitLocked returns the fleet, or otherFleets if it has no place. served is whether it has just given a server.
func (fs *fleets) admitLocked(fleet Fleet, served bool, now time.Time) (Fleet, *fleetCounts) {
	fs.expireLocked(now)
	counts := fs.known[fleet]
	if counts == nil {
		hasPlace := fs.unproven < maxUnprovenFleets || served && fs.proven < maxProvenFleets
		if !hasPlace || !fleet.isValid() || fleet == otherFleets {
			return otherFleets, fs.othersLocked(now)
		}
		counts = fs.addLocked(fleet)
		fs.unproven++
	}
	if served && !counts.proven && fs.proven < maxProvenFleets {
		counts.proven = true
		fs.proven++
		fs.unproven--
	}
	counts.usedAt = now
	return fleet, counts
}

func (fs *fleets) admitPairLocked(counts *fleetCounts) bool {
	limit := maxFleetClusters
	if !counts.proven {
		limit /= 2
	}
	if fs.pairs >= limit || counts == fs.known[otherFleets] {
		return false
	}
	fs.pairs++
	return true
}

func (fs *fleets) othersLocked(now time.Time) *fleetCounts {
	others := fs.known[otherFleets]
	if others == nil {
		others = fs.addLocked(otherFleets)
		others.proven = true // so that it never takes a proven fleet's place
	}
	others.usedAt = now
	return others
}

func (fs *fleets) addLocked(fleet Fleet) *fleetCounts {
	if fs.known == nil {
		fs.known = map[Fleet]*fleetCounts{}
	}
	counts := &fleetCounts{attempts: map[string]*endingCounts{}}
	fs.known[Fleet{strings.Clone(fleet.Namespace), strings.Clone(fleet.Name)}] = counts
	return counts
}

// expireLocked frees the places of idle fleets, once a minute.
func (fs *fleets) expireLocked(now time.Time) {
	if now.Sub(fs.expiredAt) < time.Minute {
		return
	}
	fs.expiredAt = now
	maps.DeleteFunc(fs.known, func(fleet Fleet, counts *fleetCounts) bool {
		idle := now.Sub(counts.usedAt)
		switch {
		case fleet == otherFleets:
			return false
		case counts.proven && idle > provenLifetime:
			fs.proven--
		case !counts.proven && idle > unprovenLifetime:
			fs.unproven--
		default:
			return false
		}
		fs.pairs -= len(counts.attempts)
		return true
	})
}
