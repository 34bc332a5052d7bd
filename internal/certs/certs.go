// Package certs parses PEM certificates and keys strictly. Its errors never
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

var byteOrderMark = []byte("\xef\xbb\xbf")

// Parse returns the certificates in data. A damaged one is an error, where
// x509.CertPool would skip it.
func Parse(data []byte) ([]*x509.Certificate, error) {
	var parsed []*x509.Certificate
	for block, rest := pem.Decode(bytes.ReplaceAll(data, byteOrderMark, nil)); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != "CERTIFICATE" {
			continue
		}
		cert, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, fmt.Errorf("certificate %d is damaged: %w", len(parsed)+1, err)
		}
		parsed = append(parsed, cert)
	}
	switch begun := bytes.Count(data, []byte("-----BEGIN CERTIFICATE-----")); {
	case begun == 0:
		return nil, errors.New("not PEM: there is no -----BEGIN CERTIFICATE----- line")
	case begun != len(parsed):
		return nil, errors.New("not PEM: a certificate is cut short or damaged")
	}
	return parsed, nil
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
	pair, err := tls.X509KeyPair(bytes.ReplaceAll(certPEM, byteOrderMark, nil), bytes.TrimPrefix(keyPEM, byteOrderMark))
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
