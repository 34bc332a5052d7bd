package deploy_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/pki"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// studio is the certificates of a server and its matchmaker.
type studio struct{ ca, server, matchmaker *pki.Identity }

func newStudio(ca pki.Spec) studio {
	s := studio{ca: pki.MustIssue(nil, ca)}
	s.server = pki.MustIssue(s.ca, pki.Spec{Usage: pki.Server, Name: "router", Hosts: []string{"127.0.0.1"}})
	s.matchmaker = pki.MustIssue(s.ca, pki.Spec{Usage: pki.Client, Name: "Matchmaker, Inc."})
	return s
}

// credentials presents the certificate of client, if there is one.
func (s studio) credentials(client *pki.Identity) credentials.TransportCredentials {
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	config.RootCAs.AppendCertsFromPEM(s.ca.CertPEM)
	if client != nil {
		config.Certificates = []tls.Certificate{*client.TLS}
	}
	return credentials.NewTLS(config)
}

type caller struct {
	client allocationpb.AllocationServiceClient
}

func dial(t *testing.T, address string, security credentials.TransportCredentials) caller {
	conn, err := grpc.NewClient(address, grpc.WithTransportCredentials(security))
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	return caller{allocationpb.NewAllocationServiceClient(conn)}
}

// allocate returns the cluster that served. The headers are names and values in turn.
func (c caller) allocate(ctx context.Context, request *allocationpb.AllocationRequest, headers ...string) (string, error) {
	var header metadata.MD
	_, err := c.client.Allocate(metadata.AppendToOutgoingContext(ctx, headers...), request, grpc.Header(&header))
	if err != nil {
		return "", err
	}
	return header.Get(wire.ClusterHeader)[0], nil
}

func (c caller) wantCluster(t *testing.T, want string, request *allocationpb.AllocationRequest, headers ...string) {
	t.Helper()
	got, err := c.allocate(t.Context(), request, headers...)
	must(t, err)
	if got != want {
		t.Fatalf("the cluster %q served, want %q", got, want)
	}
}

func forFleet(name string) *allocationpb.AllocationRequest {
	selector := &allocationpb.GameServerSelector{MatchLabels: map[string]string{"agones.dev/fleet": name}}
	return &allocationpb.AllocationRequest{GameServerSelectors: []*allocationpb.GameServerSelector{selector}}
}

var plainHTTP = http.Client{Transport: &http.Transport{DisableKeepAlives: true}}

func answersOK(url string) bool {
	reply, err := plainHTTP.Get(url)
	if err != nil {
		return false
	}
	defer reply.Body.Close()
	return reply.StatusCode == http.StatusOK
}
