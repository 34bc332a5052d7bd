// Package remote keeps the connections and the credentials of a client of an allocator server.
package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/allocrouter/allocrouter/allocator/internal/telemetry"
	"github.com/allocrouter/allocrouter/internal/advice"
	"github.com/allocrouter/allocrouter/internal/target"
	"github.com/allocrouter/allocrouter/mtls"
	"github.com/allocrouter/allocrouter/policy"
	"github.com/allocrouter/allocrouter/transport"
)

// Config says which server to call, and how.
type Config struct {
	Address string
	TLS     policy.TLS
	// Secrets may be nil.
	Secrets mtls.Source
	Pool    transport.Config
	Logger  *slog.Logger
}

// Server is an allocator server, as its client reaches it.
type Server struct {
	// Lifetime ends as Close begins.
	Lifetime context.Context

	config   Config
	pool     *transport.Pool
	endpoint *transport.Endpoint
	stop     context.CancelFunc
	watcher  sync.WaitGroup

	// Only the watcher uses these.
	keyring target.Keyring
	// hadProof is set once a Secret has had a certificate or a token. A later one with neither is then a fault.
	hadProof bool
}

// Open waits for the first credentials, and follows them until Close.
func Open(ctx context.Context, config Config) (*Server, error) {
	s := &Server{config: config, pool: transport.NewPool(config.Pool), keyring: target.Keyring{GivenIn: advice.Dial}}
	s.Lifetime, s.stop = context.WithCancel(context.Background())
	first := make(chan error, 1)
	s.watcher.Go(func() { s.follow(s.Lifetime, first) })
	var err error
	select {
	case err = <-first:
	case <-ctx.Done():
		err = fmt.Errorf("waiting for the credentials: %w", ctx.Err())
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// follow applies each version of the credentials, and sends to first whether the first version was good.
func (s *Server) follow(ctx context.Context, first chan<- error) {
	started := false
	err := cmp.Or(s.config.Secrets, mtls.Static()).Watch(ctx, func(update mtls.Update) {
		err := s.apply(update)
		if !started {
			started = true
			first <- err
		} else if err != nil {
			s.config.Logger.Warn("problem with the credentials; the last good ones stay in use", "endpoint", s.config.Address, "error", err)
		}
	})
	if !started {
		first <- fmt.Errorf("the credentials: %w", cmp.Or(err, errors.New("the source gave none")))
	}
}

func (s *Server) apply(update mtls.Update) error {
	if len(update.Secrets) > 1 || len(update.Secrets) == 0 && s.config.Secrets != nil {
		return errors.Join(append(update.Problems, fmt.Errorf("the credentials have %d Secrets, and need one", len(update.Secrets)))...)
	}
	p := policy.Policy{Namespace: target.DefaultNamespace, Endpoints: []string{s.config.Address}, TLS: s.config.TLS}
	var secret mtls.Secret
	if len(update.Secrets) == 1 {
		secret = update.Secrets[0]
		secret.Namespace, secret.Name = "", "" // so that it serves p
	}
	s.hadProof = s.hadProof || len(secret.Certificate)+len(secret.Key)+len(secret.Token) > 0
	p.TLS.NoClientCertificate = p.TLS.NoClientCertificate || !s.hadProof
	if p.TLS.Plaintext && len(secret.Token) > 0 {
		return errors.New("the credentials have a token, which is never sent without TLS")
	}
	problems := target.SetSecrets(&s.keyring, []mtls.Secret{secret}, nil)
	targets, err := s.keyring.Targets(p)
	if err != nil {
		return err
	}
	if s.endpoint == nil {
		s.endpoint = s.pool.Endpoint(transport.Target(targets[0]), nil)
		s.endpoint.Warm()
	}
	s.endpoint.Update(transport.Target(targets[0]))
	return errors.Join(problems...)
}

// Close waits for the calls in flight.
func (s *Server) Close() {
	s.stop()
	s.watcher.Wait()
	s.pool.Close()
}

// Call makes one call, with the trace of ctx.
func (s *Server) Call(ctx context.Context, method string, req, reply proto.Message, opts ...grpc.CallOption) *Failure {
	began := time.Now()
	err := s.endpoint.Call(telemetry.InjectTrace(ctx), 0, method, req, reply, opts...)
	if cause, failed := errors.AsType[*transport.Error](err); failed {
		return newFailure(cause, time.Since(began))
	}
	return nil
}
