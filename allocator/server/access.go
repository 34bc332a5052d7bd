package server

import (
	"context"
	"crypto/tls"
	"fmt"
	"strings"

	"github.com/allocrouter/allocrouter/internal/certs"
)

// permission lets one client, or all those of one file, use a namespace.
type permission struct{ namespace, client string }

const anyNamespace = "*"

// authenticate names the client of a request, and returns what to call once it
// has its answer. state is the TLS of an embedded Server's request, if it has any.
func (s *Server) authenticate(ctx context.Context, state *tls.ConnectionState) (client string, done func(), err error) {
	conn := connectionOf(ctx)
	if conn == nil {
		client, err = s.identify(state)
		return client, func() {}, err
	}
	client, trusted := conn.BeginCall()
	if !trusted {
		return "", nil, s.untrustedError()
	}
	return client, conn.EndCall, nil
}

// identify names the client of an embedded Server.
func (s *Server) identify(state *tls.ConnectionState) (string, error) {
	if state == nil {
		state = &tls.ConnectionState{}
	}
	switch {
	case s.config.tls != nil:
		client, err := s.config.tls.Identify(state.PeerCertificates)
		if err != nil {
			return "", s.untrustedError()
		}
		return client, nil
	case len(state.VerifiedChains) > 0:
		return certs.ClientName(state.VerifiedChains[0][0]), nil
	default:
		return "", nil
	}
}

func (s *Server) authorize(client, namespace string) error {
	pinned := s.config.pinned
	switch {
	case pinned != "" && namespace != pinned:
		return s.forbiddenError(fmt.Errorf("this server allocates only in namespace %q, not in %.63q", pinned, namespace))
	case s.config.permissions == nil, s.permits(client, namespace), s.permits(client, anyNamespace):
		return nil
	default:
		return s.forbiddenError(fmt.Errorf("client %.200q may not allocate in namespace %.63q", client, namespace))
	}
}

func (s *Server) permits(client, namespace string) bool {
	if client == "" {
		return false
	}
	if s.config.permissions[permission{namespace, client}] {
		return true
	}
	// Only under WithTLS does a client's name begin with the file that vouches for it.
	file, _, _ := strings.Cut(client, "/")
	return s.config.tls != nil && s.config.permissions[permission{namespace, file}]
}
