package certs

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
)

// ErrChainOnlyWithoutCA refuses a configuration that would trust nearly anyone.
var ErrChainOnlyWithoutCA = errors.New("checking the chain alone needs a CA: against the system's roots it would accept any public site")

// ClientConfig is mtls.ClientConfig, for packages that may not import mtls.
// The fields are documented there.
type ClientConfig struct {
	Certificate *tls.Certificate
	CA          []byte
	ServerName  string
	ChainOnly   bool
}

// TLS returns the configuration for dialling. It passes over the members of CA
// that [ParseBundle] skips; the caller warns of them.
func (c ClientConfig) TLS() (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: c.ServerName}
	if len(c.CA) > 0 {
		bundle, err := ParseBundle(c.CA)
		if err != nil {
			return nil, fmt.Errorf("the server CA: %w", err)
		}
		config.RootCAs = Pool(bundle.Certificates)
	}
	if c.Certificate != nil {
		config.Certificates = []tls.Certificate{*c.Certificate}
		// Left to choose, crypto/tls sends nothing when the server does not list
		// our issuer, and the server's log then blames a missing certificate.
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			return c.Certificate, nil
		}
	}
	if c.ChainOnly {
		if config.RootCAs == nil {
			return nil, ErrChainOnlyWithoutCA
		}
		config.InsecureSkipVerify = true // VerifyConnection does all of it but the name
		config.VerifyConnection = func(state tls.ConnectionState) error {
			return verifyChain(state.PeerCertificates, config.RootCAs)
		}
	}
	return config, nil
}

func verifyChain(chain []*x509.Certificate, roots *x509.CertPool) error {
	_, err := chain[0].Verify(x509.VerifyOptions{Roots: roots, Intermediates: Pool(chain[1:])})
	if err != nil {
		return &tls.CertificateVerificationError{UnverifiedCertificates: chain, Err: err}
	}
	return nil
}
