package server

import (
	"errors"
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

// rewordRecord applies [WithLocalErrorText] to a call that is about to be logged.
func (s *Server) rewordRecord(record *allocator.Record) {
	reword := s.config.localErrorText
	if reword == nil || !slices.ContainsFunc(record.Attempts, failedLocally) {
		return
	}
	if record.Err != nil {
		record.Err = s.rewordError(record.Err, record.Attempts)
	}
	record.Attempts = slices.Clone(record.Attempts) // calls with one key share them
	for i, attempt := range record.Attempts {
		if failedLocally(attempt) {
			record.Attempts[i].Err = errors.New(reword(attempt.Err.Error()))
		}
	}
}

func failedLocally(attempt allocator.Attempt) bool {
	return attempt.Endpoint == wire.LocalSource && attempt.Err != nil
}

// rewordError applies [WithLocalErrorText] to the parts of a call's error that come from the local allocator.
func (s *Server) rewordError(err error, attempts []allocator.Attempt) error {
	reword := s.config.localErrorText
	if reword == nil {
		return err
	}
	answer := status.Convert(err).Proto()
	for _, attempt := range attempts {
		if failedLocally(attempt) {
			text := attempt.Err.Error()
			answer.Message = strings.ReplaceAll(answer.Message, text, reword(text))
		}
	}
	return status.ErrorProto(answer)
}
