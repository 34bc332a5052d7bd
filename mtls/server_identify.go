package mtls

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/allocrouter/allocrouter/internal/certs"
)

// maxVerified bounds the chains that are remembered.
const maxVerified = 4096

type verified struct {
	client string
	until  time.Time
}

// Identify checks a client's chain, leaf first, against the present trust and
// time. It remembers its work, so it can be called for every request.
//
// It returns the client as "file/name": the file that vouches for it, then the
// certificate's first URI, common name, first DNS name or whole subject. The
// file is part of it because any trusted CA can issue any name. With AnyClient
// the result is empty. An error is a *tls.CertificateVerificationError.
func (s *Server) Identify(chain []*x509.Certificate) (client string, err error) {
	if s.config.AnyClient {
		return "", nil
	}
	client, err = s.trust.Load().identify(chain, time.Now())
	if err != nil {
		return "", &tls.CertificateVerificationError{UnverifiedCertificates: chain, Err: err}
	}
	return client, nil
}

func (t *trust) identify(chain []*x509.Certificate, now time.Time) (string, error) {
	if len(chain) == 0 {
		return "", errors.New("the client has no certificate")
	}
	der := slices.Clip(chain[0].Raw)
	for _, cert := range chain[1:] {
		der = append(der, cert.Raw...)
	}
	t.mu.RLock()
	known := t.verified[string(der)]
	t.mu.RUnlock()
	if now.Before(known.until) {
		return known.client, nil
	}
	known, err := t.verify(chain, now)
	if err != nil {
		return "", err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.verified) >= maxVerified {
		clear(t.verified)
	}
	t.verified[string(der)] = known
	return known.client, nil
}

func (t *trust) verify(chain []*x509.Certificate, now time.Time) (best verified, err error) {
	paths, err := chain[0].Verify(x509.VerifyOptions{
		Roots: t.roots, Intermediates: certs.Pool(chain[1:]), CurrentTime: now,
		KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
	if err != nil {
		return best, err
	}
	name := certs.ClientName(chain[0])
	for _, path := range paths {
		caFile := t.fileOf[string(path[len(path)-1].Raw)]
		client := caFile + "/" + name
		for file, list := range t.denials {
			if list.has(caFile, path) {
				return verified{}, fmt.Errorf("denied by %s", file)
			}
		}
		if best.client == "" || client < best.client { // so that every replica picks the same
			best = verified{client: client, until: earliestExpiry(path)}
		}
	}
	return best, nil
}

func earliestExpiry(path []*x509.Certificate) time.Time {
	first := slices.MinFunc(path, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) })
	return first.NotAfter
}
