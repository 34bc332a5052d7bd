package mtls

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"

	"github.com/allocrouter/allocrouter/internal/certs"
)

// ClientConfig says who a client is and which servers it trusts.
type ClientConfig struct {
	// Certificate is presented when the server asks. Nil presents none.
	Certificate *tls.Certificate
	// CA is the PEM that servers are checked against. Empty means the system's roots.
	CA []byte
	// ServerName is expected in the server's certificate. Empty means the dialled host.
	ServerName string
	// ChainOnly accepts any name in a certificate that CA signed.
	ChainOnly bool
}

// TLS returns the configuration for dialling. It keeps no session cache,
// because a resumed session would carry an old identity past a renewal.
func (c ClientConfig) TLS() (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: c.ServerName}
	if len(c.CA) > 0 {
		roots, err := certs.Parse(c.CA)
		if err != nil {
			return nil, fmt.Errorf("the server CA: %w", err)
		}
		config.RootCAs = certs.Pool(roots)
	}
	if c.Certificate != nil {
		config.Certificates = []tls.Certificate{*c.Certificate}
		// Left to choose, crypto/tls sends nothing when the server does not list
		// our issuer, and the server's log then blames a missing certificate.
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return c.Certificate, nil }
	}
	if c.ChainOnly {
		if config.RootCAs == nil {
			return nil, errors.New("checking the chain alone needs a CA in serverCa or ca.crt: against the system's roots it would accept any public site")
		}
		config.InsecureSkipVerify = true // VerifyConnection does all of it but the name
		config.VerifyConnection = func(state tls.ConnectionState) error {
			chain := state.PeerCertificates
			if _, err := chain[0].Verify(x509.VerifyOptions{Roots: config.RootCAs, Intermediates: certs.Pool(chain[1:])}); err != nil {
				return &tls.CertificateVerificationError{UnverifiedCertificates: chain, Err: err}
			}
			return nil
		}
	}
	return config, nil
}
