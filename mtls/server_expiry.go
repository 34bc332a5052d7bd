package mtls

import (
	"context"
	"crypto/x509"
	"maps"
	"slices"
	"time"
)

const (
	// expiryNotice is how long before a client CA runs out that the log starts to say so.
	expiryNotice = 14 * 24 * time.Hour
	// expiryReminder is how often it does.
	expiryReminder = time.Hour
)

// ClientCAExpiries maps the name of each file of CAs in ClientCADir to the earliest expiry in it.
// A certificate is ignored if its file also has a renewal: a later one with the same subject.
func (s *Server) ClientCAExpiries() map[string]time.Time {
	if trust := s.trust.Load(); trust != nil {
		return maps.Clone(trust.expiries)
	}
	return nil
}

// firstExpiry is for the certificates of one file, of which there must be some.
func firstExpiry(roots []*x509.Certificate) time.Time {
	bySubject := map[string]time.Time{}
	for _, root := range roots {
		if subject := string(root.RawSubject); root.NotAfter.After(bySubject[subject]) {
			bySubject[subject] = root.NotAfter
		}
	}
	return slices.MinFunc(slices.Collect(maps.Values(bySubject)), time.Time.Compare)
}

func (s *Server) remindOfExpiries(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(expiryReminder):
			s.warnOfExpiries()
		}
	}
}

func (s *Server) warnOfExpiries() {
	expiries := s.ClientCAExpiries()
	for _, file := range slices.Sorted(maps.Keys(expiries)) {
		at := expiries[file]
		switch left := time.Until(at); {
		case left <= 0:
			s.config.Logger.Warn("a client CA has expired, and its clients cannot call", "file", file, "expires", at)
		case left < expiryNotice:
			s.config.Logger.Warn("a client CA expires soon", "file", file, "expires", at)
		}
	}
}
