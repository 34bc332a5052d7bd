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

// trust is a cluster's certificates: its own, and the clients' that it accepts.
type trust struct {
	name             string
	serverCA, server *pki.Identity
	rejecting        atomic.Bool

	mu        sync.Mutex
	clientCAs *x509.CertPool
	client    *pki.Identity
}

func newTrust(name string, endpoints []string) *trust {
	hosts := make([]string, len(endpoints))
	for i, endpoint := range endpoints {
		hosts[i], _, _ = net.SplitHostPort(endpoint)
	}
	t := &trust{name: name, clientCAs: x509.NewCertPool()}
	t.serverCA = pki.MustIssue(nil, pki.Spec{Usage: pki.Authority, Name: name + " server CA"})
	t.server = pki.MustIssue(t.serverCA, pki.Spec{Usage: pki.Server, Name: name, Hosts: hosts})
	t.renew()
	return t
}

func (t *trust) renew() {
	ca := pki.MustIssue(nil, pki.Spec{Usage: pki.Authority, Name: t.name + " client CA"})
	client := pki.MustIssue(ca, pki.Spec{Usage: pki.Client, Name: t.name + " client"})
	t.mu.Lock()
	defer t.mu.Unlock()
	t.clientCAs.AddCert(ca.TLS.Leaf)
	t.client = client
}

func (t *trust) secret() mtls.Secret {
	t.mu.Lock()
	defer t.mu.Unlock()
	return mtls.Secret{
		Name:        t.name,
		Certificate: bytes.Clone(t.client.CertPEM),
		Key:         bytes.Clone(t.client.KeyPEM),
		CA:          bytes.Clone(t.serverCA.CertPEM),
	}
}

// serverConfig verifies by hand, as Agones does. So it names no acceptable CA
// to the client, and its alert is always "bad certificate".
func (t *trust) serverConfig() *tls.Config {
	return &tls.Config{
		Certificates:     []tls.Certificate{*t.server.TLS},
		ClientAuth:       tls.RequireAnyClientCert,
		VerifyConnection: t.verifyClient,
	}
}

func (t *trust) verifyClient(state tls.ConnectionState) error {
	if t.rejecting.Load() {
		return errors.New("rejecting every client")
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	opts := x509.VerifyOptions{Roots: t.clientCAs, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
	if _, err := state.PeerCertificates[0].Verify(opts); err != nil {
		return fmt.Errorf("verifying the client: %w", err)
	}
	return nil
}
