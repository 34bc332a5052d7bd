package demand

import (
	"context"
	"crypto/sha256"
	"time"

	"github.com/allocrouter/allocrouter/allocator/store"
)

const (
	// period is how often the demand is published.
	period = 250 * time.Millisecond
	// signalEvery is how often a router looks for the signal, and signalExpiry how long it outlasts the last autoscaler.
	signalEvery  = 2 * time.Second
	signalExpiry = 10 * time.Minute
)

// signalID is the record that says that some router has an autoscaler. So the
// routers that matchmakers embed need no setting, and publish nothing for nobody.
var signalID = func() store.ID {
	sum := sha256.Sum256([]byte("an autoscaler reads the demand"))
	return store.ID(sum[:])
}()

// Listen makes this router, and within seconds all that share its store, count and publish their demand.
func (l *Ledger) Listen() {
	l.listening.Store(true)
	l.counting.Store(true)
}

func (l *Ledger) share(ctx context.Context) {
	var signal signal
	for {
		pause := signalEvery
		if l.store.HasStore() && signal.isOn(ctx, l) {
			l.counting.Store(true)
			_ = l.board.Publish(encode(l.ownGroups())) // encode keeps to the limit
			pause = period
		} else {
			l.counting.Store(l.listening.Load())
			_ = l.board.Publish(nil)
			l.mu.Lock()
			l.tidyLocked(time.Now())
			l.mu.Unlock()
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
	}
}

// signal is what one router knows of the record at signalID.
type signal struct {
	checkedAt, seenAt, renewedAt time.Time
}

// isOn reports whether any router has an autoscaler, and renews the record if this one has. An outage of the store does not turn it off.
func (s *signal) isOn(ctx context.Context, l *Ledger) bool {
	now := time.Now()
	if now.Sub(s.checkedAt) >= signalEvery {
		s.checkedAt = now
		record, err := l.store.Load(ctx, signalID)
		if len(record.Value) > 0 {
			s.seenAt = now
		}
		if err == nil && l.listening.Load() && (len(record.Value) == 0 || now.Sub(s.renewedAt) > signalExpiry/4) {
			if _, _, err := l.store.Swap(ctx, signalID, record.Version, store.Write{Value: []byte("on"), Expiry: signalExpiry}); err == nil {
				s.renewedAt = now
			}
		}
	}
	return l.listening.Load() || now.Sub(s.seenAt) < signalExpiry
}
