package server

import (
	"crypto/tls"
	"fmt"
	"strings"

	"google.golang.org/grpc/codes"

	"github.com/allocrouter/allocrouter/internal/certs"
)

type grant struct{ namespace, client string }

// identify names the client of an embedded Server. state is nil without TLS.
func (s *Server) identify(state *tls.ConnectionState) (string, error) {
	if state == nil {
		state = &tls.ConnectionState{}
	}
	switch {
	case s.config.tls != nil:
		client, err := s.config.tls.Identify(state.PeerCertificates)
		if err != nil {
			return "", s.untrusted()
		}
		return client, nil
	case len(state.VerifiedChains) > 0:
		return certs.ClientName(state.VerifiedChains[0][0]), nil
	default:
		return "", nil
	}
}

func (s *Server) untrusted() error {
	return s.refuse(untrusted, "", codes.Unauthenticated, "the client certificate is missing, expired or no longer trusted")
}

func (s *Server) authorize(client, namespace string) error {
	if pinned := s.config.pinned; pinned != "" && namespace != pinned {
		return fmt.Errorf("this server allocates only in namespace %q, not in %.63q", pinned, namespace)
	}
	grants, file := s.config.grants, client
	if grants == nil {
		return nil
	}
	if s.config.tls != nil {
		file, _, _ = strings.Cut(client, "/")
	}
	if client != "" && (grants[grant{namespace, client}] || grants[grant{namespace, file}] || grants[grant{"*", client}] || grants[grant{"*", file}]) {
		return nil
	}
	return fmt.Errorf("client %.200q may not allocate in namespace %.63q", client, namespace)
}
