// Package certs parses PEM certificates and keys. Its errors never
// quote their input, so no key can reach a log through them.
package certs

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"
)

// ErrKeyMismatch means that a key and a certificate are not a pair.
var ErrKeyMismatch = errors.New("tls.key does not match tls.crt")

// withoutMarks removes byte-order marks, which callers' own PEM may still have.
func withoutMarks(data []byte) []byte { return bytes.ReplaceAll(data, []byte("\uFEFF"), nil) }

const (
	beginLine = "-----BEGIN CERTIFICATE-----"
	endLine   = "-----END CERTIFICATE-----"
)

var errCutShort = errors.New("not PEM: a certificate is cut short or damaged")

// Bundle is a set of certificates to trust.
type Bundle struct {
	Certificates []*x509.Certificate
	// Skipped is a warning about the members that cannot be parsed, or nil.
	Skipped error
}

// ParseBundle returns the usable certificates in data. Real bundles hold old
// roots that Go refuses, so it fails only if there is no other, or if data
// stops in the middle of a certificate, as a file does while it is written.
func ParseBundle(data []byte) (Bundle, error) {
	parsed, skipped, err := parseEach(data)
	if err != nil {
		return Bundle{}, err
	}
	if len(parsed) == 0 {
		return Bundle{}, skipped[0]
	}
	bundle := Bundle{Certificates: parsed}
	if len(skipped) > 0 {
		bundle.Skipped = fmt.Errorf("only %d of its %d certificates can be trusted: %w", len(parsed), len(parsed)+len(skipped), skipped[0])
	}
	return bundle, nil
}

// Parse returns the certificates in data, all of which must be usable.
func Parse(data []byte) ([]*x509.Certificate, error) {
	parsed, skipped, err := parseEach(data)
	if err != nil {
		return nil, err
	}
	if len(skipped) > 0 {
		return nil, skipped[0]
	}
	return parsed, nil
}

// parseEach cuts data up itself, because pem.Decode passes over a damaged block in silence.
func parseEach(data []byte) (parsed []*x509.Certificate, skipped []error, err error) {
	pieces := strings.Split("\n"+string(withoutMarks(data)), beginLine)
	members := pieces[1:]
	if len(members) == 0 {
		return nil, nil, errors.New("not PEM: there is no " + beginLine + " line")
	}
	if !strings.Contains(members[len(members)-1], endLine) {
		return nil, nil, errCutShort
	}
	for i, member := range members {
		block, _ := pem.Decode([]byte(beginLine + member))
		startsLine := strings.HasSuffix(pieces[i], "\n") // else it may have been commented out
		if !startsLine || block == nil || block.Type != "CERTIFICATE" {
			skipped = append(skipped, fmt.Errorf("%w (number %d)", errCutShort, i+1))
			continue
		}
		cert, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			skipped = append(skipped, fmt.Errorf("certificate %d is damaged: %w", i+1, err))
			continue
		}
		parsed = append(parsed, cert)
	}
	return parsed, skipped, nil
}

// KeyPair parses the contents of tls.crt, leaf first, and tls.key.
func KeyPair(certPEM, keyPEM []byte) (*tls.Certificate, error) {
	switch {
	case len(certPEM) == 0:
		return nil, errors.New("tls.crt is missing or empty")
	case len(keyPEM) == 0:
		return nil, errors.New("tls.key is missing or empty")
	case bytes.Contains(keyPEM, []byte("ENCRYPTED")):
		return nil, errors.New("tls.key is protected by a passphrase: store it decrypted")
	}
	if _, err := Parse(certPEM); err != nil {
		return nil, fmt.Errorf("tls.crt: %w", err)
	}
	pair, err := tls.X509KeyPair(withoutMarks(certPEM), withoutMarks(keyPEM))
	switch {
	case err == nil:
		return &pair, nil
	case strings.Contains(err.Error(), "does not match"): // crypto/tls has no typed error for it
		return nil, ErrKeyMismatch
	default:
		return nil, errors.New("tls.key is not a PEM private key")
	}
}

// Names returns the DNS names and addresses that cert is valid for.
func Names(cert *x509.Certificate) []string {
	names := append([]string(nil), cert.DNSNames...)
	for _, ip := range cert.IPAddresses {
		names = append(names, ip.String())
	}
	return names
}

// Pool returns a pool of exactly these certificates. It is never nil, which
// crypto/tls would take for the system's roots.
func Pool(certs []*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, cert := range certs {
		pool.AddCert(cert)
	}
	return pool
}
