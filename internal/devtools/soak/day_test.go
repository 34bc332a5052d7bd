//go:build soak

package soak

import (
	"context"
	"flag"
	"math"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/allocrouter/allocrouter/internal/devtools/controlplane"
)

var (
	dayLength = flag.Duration("day", 36*time.Second, "time for which matches arrive")
	killEvery = flag.Duration("kill-every", 12*time.Second, "time between kills")
	peakRate  = flag.Float64("peak", 8, "matches a second in the middle of the day")
	showLogs  = flag.Bool("logs", false, "print what the servers log")
	seed      = flag.Uint64("seed", 1, "seed of the matches and the faults")
)

// patience ends a wait that has already failed. It allows for a ticket's minute, a lease, and a search that has slowed down.
const patience = 2 * time.Minute

func TestMain(m *testing.M) { controlplane.Main(m) }

func TestADayInAStudio(t *testing.T) {
	s := openStudio(t)
	s.checkPasses()
	s.awaitFullPools()
	morning := s.readUsage()
	s.logf("At the start: %v", morning)

	s.playDay()
	s.checkAccounts()
	s.checkUsage(morning)
}

// playDay returns when the last match is over.
func (s *studio) playDay() {
	defer s.matches.Wait()
	var background sync.WaitGroup
	defer background.Wait()
	s.dayEnds = time.Now().Add(*dayLength)
	ctx, cancel := context.WithDeadline(s.Context(), s.dayEnds)
	defer cancel()

	// The Fleets are still empty, so these tickets are sure to wait.
	for i, m := range s.drawMatches(4) {
		m.way = abandonedTicket
		m.room = i%2 == 0
		m.cluster = []string{"ours", "stock"}[i/2]
		s.start(m)
	}
	s.matches.Wait()
	s.startFleets()
	s.logf("The day begins")
	background.Go(func() { s.arrive(ctx) })
	background.Go(func() { s.stock.misbehave(ctx, s.ledger) })
	background.Go(func() { s.reconfigure(ctx) })

	// Kills come half-way through their intervals, so that matches go on after the last.
	kills := []func(){s.killStore, s.killAllocator, s.killRouter}
	began := time.Now()
	for i := 0; sleep(ctx, time.Until(began.Add(*killEvery*time.Duration(2*i+1)/2))); i++ {
		kills[i%len(kills)]()
	}
}

// arrive starts matches at a rate that rises from a third of the peak, and falls again.
func (s *studio) arrive(ctx context.Context) {
	began := time.Now()
	for {
		part := min(time.Since(began).Seconds()/dayLength.Seconds(), 1)
		rate := *peakRate * (1 + 2*math.Sin(math.Pi*part)) / 3
		if !sleep(ctx, time.Duration(float64(time.Second)/rate)) {
			return
		}
		s.start(s.drawMatches(1)[0])
	}
}

// reconfigure changes a weight or a certificate every few seconds.
func (s *studio) reconfigure(ctx context.Context) {
	random := rand.New(rand.NewPCG(*seed, 1))
	for sleep(ctx, 3*time.Second) {
		switch random.IntN(3) {
		case 0:
			s.stockWeight = 50 + random.Int64N(100)
		case 1:
			s.stock.RenewSecret()
		case 2:
			s.check(s.rig.RenewServerCertificate())
		}
		s.writeManifests()
		s.ledger.count("configuration changes")
	}
}

// sleep reports whether the time passed before ctx ended.
func sleep(ctx context.Context, duration time.Duration) bool {
	select {
	case <-time.After(duration):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
