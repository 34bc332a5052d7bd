package valkeytest

import (
	"sync"

	"github.com/allocrouter/allocrouter/internal/pki"
)

const (
	caFile         = "ca.crt"
	clientCertFile = "client.crt"
	clientKeyFile  = "client.key"
)

// authority signs for every server, so that they trust each other.
var authority = sync.OnceValue(func() *pki.Identity {
	return pki.MustIssue(nil, pki.Spec{Usage: pki.Authority, Name: "valkeytest"})
})

func (s *Server) writeCertificates() {
	server := pki.MustIssue(authority(), pki.Spec{Usage: pki.Server, Name: "server", Hosts: []string{host, "valkey.test"}})
	client := pki.MustIssue(authority(), pki.Spec{Usage: pki.Client, Name: "client"})
	s.writeFile(caFile, authority().CertPEM)
	s.writeFile("server.crt", server.CertPEM)
	s.writeFile("server.key", server.KeyPEM)
	s.writeFile(clientCertFile, client.CertPEM)
	s.writeFile(clientKeyFile, client.KeyPEM)
}

func (s *Server) tlsConfig() []string {
	return []string{
		"port 0",
		"tls-port " + s.port,
		"tls-ca-cert-file " + caFile,
		"tls-cert-file server.crt",
		"tls-key-file server.key",
		"tls-client-cert-file " + clientCertFile,
		"tls-client-key-file " + clientKeyFile,
		"tls-replication yes",
		"tls-cluster yes",
	}
}
