// Package pki mints certificates, for allocctl, fake clusters and tests.
package pki

import (
	"bytes"
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"fmt"
	"net"
	"time"

	"github.com/allocrouter/allocrouter/internal/certs"
)

// Usage says what a certificate is for.
type Usage int

// The usages.
const (
	Authority Usage = iota
	Server
	Client
)

// Spec describes a certificate to mint.
type Spec struct {
	Usage Usage
	// Name is the subject's common name.
	Name string
	// Hosts are its DNS names and IP addresses.
	Hosts []string
	// NotAfter defaults to a year from now. It may lie in the past.
	NotAfter time.Time
}

// Identity is a certificate with its key.
type Identity struct {
	// CertPEM is the certificate, followed by any intermediates.
	CertPEM, KeyPEM []byte
	TLS             *tls.Certificate
}

// Load reads an identity back from PEM.
func Load(certPEM, keyPEM []byte) (*Identity, error) {
	pair, err := certs.KeyPair(certPEM, keyPEM)
	if err != nil {
		return nil, err
	}
	return &Identity{CertPEM: certPEM, KeyPEM: keyPEM, TLS: pair}, nil
}

// Issue mints a certificate that issuer signs, or a self-signed one if issuer is nil.
func Issue(issuer *Identity, spec Spec) (*Identity, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, fmt.Errorf("making a key for %q: %w", spec.Name, err)
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, fmt.Errorf("encoding the key of %q: %w", spec.Name, err)
	}
	template := spec.template()
	signer := &tls.Certificate{Leaf: template, PrivateKey: key}
	if issuer != nil {
		signer = issuer.TLS
	}
	der, err := x509.CreateCertificate(rand.Reader, template, signer.Leaf, key.Public(), signer.PrivateKey)
	if err != nil {
		return nil, fmt.Errorf("signing %q: %w", spec.Name, err)
	}
	chain := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	if issuer != nil && signer.Leaf.CheckSignatureFrom(signer.Leaf) != nil {
		chain = append(chain, issuer.CertPEM...)
	}
	return Load(chain, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}))
}

// MustIssue is Issue for tests and fakes, whose specs are constants.
func MustIssue(issuer *Identity, spec Spec) *Identity {
	identity, err := Issue(issuer, spec)
	if err != nil {
		panic(err)
	}
	return identity
}

// Unparsable returns the PEM of a root with a negative serial number, which old
// trust bundles hold and crypto/x509 refuses.
func Unparsable() []byte {
	root := MustIssue(nil, Spec{Name: "old root"}).TLS.Leaf
	serial, _ := asn1.Marshal(root.SerialNumber)
	firstDigit := bytes.Index(root.Raw, serial) + 2 // after the tag and the length
	root.Raw[firstDigit] = 0x80
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Raw})
}

func (s Spec) template() *x509.Certificate {
	now := time.Now()
	cert := &x509.Certificate{
		Subject:               pkix.Name{CommonName: s.Name},
		NotAfter:              cmp.Or(s.NotAfter, now.AddDate(1, 0, 0)),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		BasicConstraintsValid: true,
	}
	// Backdated, so that a peer whose clock is behind accepts it.
	cert.NotBefore = now.Add(-time.Hour + min(0, cert.NotAfter.Sub(now)))
	switch s.Usage {
	case Authority:
		cert.IsCA = true
		cert.KeyUsage |= x509.KeyUsageCertSign | x509.KeyUsageCRLSign
	case Server:
		cert.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
	case Client:
		cert.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}
	}
	for _, host := range s.Hosts {
		if ip := net.ParseIP(host); ip != nil {
			cert.IPAddresses = append(cert.IPAddresses, ip)
		} else {
			cert.DNSNames = append(cert.DNSNames, host)
		}
	}
	return cert
}
