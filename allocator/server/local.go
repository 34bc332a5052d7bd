package server

import (
	"slices"
	"strings"

	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// isLocal reports whether a cluster is the local allocator, or a policy that stands for it.
func isLocal(cluster allocator.ClusterStatus) bool {
	return slices.ContainsFunc(cluster.Endpoints, func(e allocator.EndpointStatus) bool { return e.Address == wire.LocalSource })
}

// routerStatus is the Router's status with [WithLocalErrorText] applied.
func (s *Server) routerStatus() allocator.Status {
	current := s.router.Status()
	reword := s.config.localErrorText
	if reword == nil {
		return current
	}
	for i, cluster := range current.Clusters {
		if !isLocal(cluster) {
			continue
		}
		current.Clusters[i].LastError = reword(cluster.LastError)
		for j, endpoint := range cluster.Endpoints {
			cluster.Endpoints[j].Error = reword(endpoint.Error)
		}
	}
	return current
}

// withLocalAdvice applies [WithLocalErrorText] to the parts of a call's error that come from the local allocator.
func (s *Server) withLocalAdvice(err error, attempts []allocator.Attempt) error {
	reword := s.config.localErrorText
	if reword == nil {
		return err
	}
	answer := status.Convert(err).Proto()
	for _, attempt := range attempts {
		if attempt.Endpoint == wire.LocalSource && attempt.Err != nil {
			text := attempt.Err.Error()
			answer.Message = strings.ReplaceAll(answer.Message, text, reword(text))
		}
	}
	return status.ErrorProto(answer)
}
