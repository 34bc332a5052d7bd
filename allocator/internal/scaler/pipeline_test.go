package scaler

import (
	"testing"
	"time"
)

// Agones counts a Fleet's allocations apart from its servers, so one status can show a burst in only one of the two.
func TestACounterThatTrailsTheStatusDoesNotShortenTheLeadTime(t *testing.T) {
	const (
		interval = 2 * time.Second
		lead     = 10 * time.Second
		perRound = 10
		booting  = perRound * int(lead/interval)
		burstIn  = 10
	)
	var p pipeline
	now := time.Now()
	before := Counts{Ready: 100}
	for round := range 30 {
		counts := before
		if round*perRound >= booting {
			counts.Ready += perRound
		}
		switch round {
		case burstIn:
			counts.Ready -= 30
			counts.Allocated += 30
		case burstIn + 1:
			counts.Allocations += 30
		}
		replicas := 100 + round*perRound
		p = p.after(&before, &counts, replicas, now, interval)
		p.expect(replicas+perRound-counts.booted(), now)
		if round >= burstIn && p.Lead != lead {
			t.Fatalf("the lead time in round %d is %v, want %v", round, p.Lead, lead)
		}
		before = counts
		now = now.Add(interval)
	}
}
