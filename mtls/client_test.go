package mtls_test

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log"
	"net"
	"strings"
	"testing"

	"github.com/allocrouter/allocrouter/internal/certs"
	"github.com/allocrouter/allocrouter/internal/pki"
	"github.com/allocrouter/allocrouter/mtls"
)

// Package transport tests the rest of ClientConfig, against gRPC servers.

func TestClientConfigRefusesToTrustMoreThanWasMeant(t *testing.T) {
	for want, config := range map[string]mtls.ClientConfig{
		"needs a CA":             {ChainOnly: true},
		"the server CA: not PEM": {CA: []byte("\n")},
	} {
		if _, err := config.TLS(); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestClientConfigPresentsItsCertificateThoughTheIssuerIsNotListed(t *testing.T) {
	server := pki.MustIssue(nil, pki.Spec{Usage: pki.Server, Name: "allocator", Hosts: []string{"eu.test"}})
	ours := pki.MustIssue(nil, pki.Spec{Usage: pki.Client, Name: "router"})
	config, err := mtls.ClientConfig{Certificate: ours.TLS, CA: server.CertPEM, ServerName: "eu.test"}.TLS()
	if err != nil {
		t.Fatal(err)
	}
	presented := func() int {
		near, far := net.Pipe()
		defer near.Close()
		go func() { _ = tls.Client(near, config).Handshake() }()
		accepted := tls.Server(far, &tls.Config{
			Certificates: []tls.Certificate{*server.TLS}, SessionTicketsDisabled: true,
			ClientAuth: tls.RequestClientCert, ClientCAs: certs.Pool([]*x509.Certificate{server.TLS.Leaf}),
		})
		if err := accepted.Handshake(); err != nil {
			t.Fatal(err)
		}
		return len(accepted.ConnectionState().PeerCertificates)
	}
	if presented() != 1 || config.ClientSessionCache != nil {
		t.Error("a handshake could go by without the present certificate")
	}
	config.GetClientCertificate = nil
	if presented() != 0 {
		t.Error("crypto/tls now sends it unasked, so GetClientCertificate can go")
	}
}

func TestClientConfigTrustsTheUsableMembersOfABundle(t *testing.T) {
	var logged strings.Builder
	defer log.SetOutput(log.Writer())
	log.SetOutput(&logged) // where slog's default logger writes
	ca := pki.MustIssue(nil, pki.Spec{Name: "ca"})
	config, err := mtls.ClientConfig{CA: append(pki.Unparsable(), ca.CertPEM...)}.TLS()
	if err != nil {
		t.Fatal(err)
	}
	server := pki.MustIssue(ca, pki.Spec{Usage: pki.Server})
	if _, err := server.TLS.Leaf.Verify(x509.VerifyOptions{Roots: config.RootCAs}); err != nil {
		t.Error(err)
	}
	if !strings.Contains(logged.String(), "negative serial") {
		t.Errorf("logged %q", logged.String())
	}
}
