// Package policy describes Agones' GameServerAllocationPolicy and reads it from
// code and from manifests. Package kube watches it in Kubernetes.
package policy

import "time"

// Policy is one GameServerAllocationPolicy: a cluster, how to reach it, and
// its place in the order.
type Policy struct {
	Name string
	// Namespace is the request namespace that the policy serves. Empty means
	// the router's default namespace.
	Namespace string
	// Labels are what a policy selector or a region preference matches.
	Labels map[string]string

	// Priority orders the clusters. The lowest goes first.
	Priority int32
	// Weight is the cluster's share within its priority. 0 drains the cluster,
	// which then gets only the backfills that name it.
	Weight int64

	// ClusterName merges policies that name one cluster. Empty means Name.
	ClusterName string
	// Endpoints are the cluster's allocators, as host or host:port. The port
	// defaults to 443. With none, the policy means the local cluster.
	Endpoints []string
	// TargetNamespace is the namespace of the game servers in that cluster.
	TargetNamespace string
	// SecretName names the client certificate, in the policy's own namespace.
	SecretName string
	// ServerCA is PEM. It is trusted together with the Secret's ca.crt; with
	// neither, the system's roots are.
	ServerCA []byte
	TLS      TLS
	Steering Steering
}

// TLS holds a policy's departures from plain mTLS. In a manifest each is an
// annotation.
type TLS struct {
	// ServerName is expected in the server's certificate in place of the
	// endpoint's host. Annotation: allocrouter/server-name.
	ServerName string
	// ChainOnly accepts any name in a certificate that the given CA signed.
	// It is refused without a CA. Annotation: allocrouter/chain-only: "true".
	ChainOnly bool
	// NoClientCertificate presents no certificate of ours.
	// Annotation: allocrouter/no-client-certificate: "true".
	NoClientCertificate bool
	// Plaintext turns TLS off, for a mesh that adds its own.
	// Annotation: allocrouter/plaintext: "true".
	Plaintext bool
}

// Steering limits the traffic that a cluster gets, beyond its priority and
// weight. Each setting is off at zero. In a manifest each is an annotation.
type Steering struct {
	// RampUp is the time over which the cluster's traffic grows from nothing
	// after an outage or a drain. Annotation: allocrouter/ramp-up: 5m.
	RampUp time.Duration
	// MaxShare is the largest fraction of calls that may use the cluster, up
	// to 1. The annotation is a percentage: allocrouter/max-share: "5%" is 0.05.
	MaxShare float64
	// MaxLatency puts the cluster last while it answers more slowly than this.
	// Annotation: allocrouter/max-latency: 2s.
	MaxLatency time.Duration
}

// Cluster returns the name that the policy's cluster goes by.
func (p Policy) Cluster() string {
	if p.ClusterName != "" {
		return p.ClusterName
	}
	return p.Name
}
