package allocatortest

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"

	"github.com/allocrouter/allocrouter/internal/pki"
	"github.com/allocrouter/allocrouter/mtls"
)

// certificates holds a cluster's own certificate and the client CAs that it accepts.
type certificates struct {
	name             string
	serverCA, server *pki.Identity
	rejecting        atomic.Bool

	mu        sync.Mutex
	clientCAs *x509.CertPool
	client    *pki.Identity
}

func newCertificates(name string, endpoints []string) *certificates {
	hosts := make([]string, len(endpoints))
	for i, endpoint := range endpoints {
		hosts[i], _, _ = net.SplitHostPort(endpoint)
	}
	c := &certificates{name: name, clientCAs: x509.NewCertPool()}
	c.serverCA = pki.MustIssue(nil, pki.Spec{Usage: pki.Authority, Name: name + " server CA"})
	c.server = pki.MustIssue(c.serverCA, pki.Spec{Usage: pki.Server, Name: name, Hosts: hosts})
	c.renew()
	return c
}

func (c *certificates) renew() {
	ca := pki.MustIssue(nil, pki.Spec{Usage: pki.Authority, Name: c.name + " client CA"})
	client := pki.MustIssue(ca, pki.Spec{Usage: pki.Client, Name: c.name + " client"})
	c.mu.Lock()
	defer c.mu.Unlock()
	c.clientCAs.AddCert(ca.TLS.Leaf)
	c.client = client
}

func (c *certificates) secret() mtls.Secret {
	c.mu.Lock()
	defer c.mu.Unlock()
	return mtls.Secret{
		Name:        c.name,
		Certificate: bytes.Clone(c.client.CertPEM),
		Key:         bytes.Clone(c.client.KeyPEM),
		CA:          bytes.Clone(c.serverCA.CertPEM),
	}
}

// serverConfig verifies by hand, as Agones does. So it names no acceptable CA
// to the client, and its alert is always "bad certificate".
func (c *certificates) serverConfig() *tls.Config {
	return &tls.Config{
		Certificates:     []tls.Certificate{*c.server.TLS},
		ClientAuth:       tls.RequireAnyClientCert,
		VerifyConnection: c.verifyClient,
	}
}

func (c *certificates) verifyClient(state tls.ConnectionState) error {
	if c.rejecting.Load() {
		return errors.New("rejecting every client")
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	opts := x509.VerifyOptions{Roots: c.clientCAs, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
	if _, err := state.PeerCertificates[0].Verify(opts); err != nil {
		return fmt.Errorf("verifying the client: %w", err)
	}
	return nil
}
