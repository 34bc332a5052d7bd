// Package restconfig prepares a user's Kubernetes configuration for a client that must be able to close.
package restconfig

import (
	"cmp"
	"net"
	"net/http"

	_ "k8s.io/client-go/plugin/pkg/client/auth" // for a kubeconfig with an auth-provider, as kubectl has
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"
)

// WithOwnConnections returns a copy of config that shares its connections with
// no other client, and the dialer that closes them.
func WithOwnConnections(config *rest.Config) (*rest.Config, *connrotation.Dialer) {
	config = rest.CopyConfig(config)
	config.UserAgent = cmp.Or(config.UserAgent, "allocrouter")
	if config.Dial == nil {
		config.Dial = new(net.Dialer).DialContext
	}
	if config.Proxy == nil { // the default, but named: else client-go caches the transport for ever
		config.Proxy = http.ProxyFromEnvironment
	}
	dialer := connrotation.NewDialer(config.Dial)
	config.Dial = dialer.DialContext
	return config, dialer
}
