// Package redisstore lets routers share their keys and open attempts through
// Valkey or Redis: one server, a primary behind Sentinels, or a Cluster.
//
//	store, err := redisstore.Open(ctx, "redis://:password@valkey:6379")
//	if err != nil {
//		return err
//	}
//	defer store.Close()
//
// Pass the Store to allocator.WithStore, and close it after the Router.
// docs/store.md says how to run the server.
package redisstore

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/allocrouter/allocrouter/allocator/store"
	"github.com/allocrouter/allocrouter/internal/advice"
)

const (
	openTimeout       = 5 * time.Second
	openRetryInterval = 250 * time.Millisecond
)

// Store is a connection to Valkey or Redis. Several Routers may share one.
type Store struct {
	client *client
	prefix string
	name   string
	// noEpoch is set while the server forbids INFO.
	noEpoch atomic.Bool
	losses  losses
}

var _ store.Store = (*Store)(nil)

// Open connects to the store at url, and checks that it can keep a record
// there. It tries for 5 s, or until ctx ends, and then fails with the cause.
// A Store that has opened reconnects by itself. No error shows a password.
//
// The URL is redis://[user:password@]host[:port][/database][?parameters], or
// rediss:// for TLS; valkey:// and valkeys:// mean the same. A Cluster is
// detected. The parameters are:
//
//	prefix               starts every key's name (default "allocrouter")
//	addr                 another Sentinel or Cluster node; may be repeated
//	master_set           the primary's name; the hosts are then Sentinels
//	sentinel_username    the Sentinels' user
//	sentinel_password    the Sentinels' password
//	ca_file              the PEM roots to trust, in place of the system's
//	cert_file, key_file  a client certificate, read at each connection
//	server_name          the name to expect in every server's certificate
func Open(ctx context.Context, url string) (*Store, error) {
	cfg, err := parseURL(url)
	if err != nil {
		return nil, fmt.Errorf("redisstore: invalid URL: %w", err)
	}
	ctx, stop := watchTLS(ctx, cfg.client)
	defer stop()
	s, err := connectWithRetries(ctx, cfg)
	if err != nil {
		return nil, fmt.Errorf("redisstore: cannot use %s: %w", cfg.name, err)
	}
	return s, nil
}

// Close disconnects. It may be called more than once.
func (s *Store) Close() error {
	s.client.Close()
	return nil
}

func connectWithRetries(ctx context.Context, cfg config) (*Store, error) {
	ctx, cancel := context.WithTimeout(ctx, openTimeout)
	defer cancel()
	var cause error
	for {
		s, err := connect(ctx, cfg)
		if err == nil {
			return s, nil
		}
		// An attempt that was cut short says less than the one before it.
		if ctx.Err() == nil {
			cause = err
			if mistake := diagnose(ctx, cfg.client, err); mistake != nil {
				return nil, mistake
			}
		}
		select {
		case <-time.After(openRetryInterval):
		case <-ctx.Done():
			if mistake, ok := errors.AsType[*advice.Error](context.Cause(ctx)); ok {
				return nil, mistake
			}
			if cause == nil {
				return nil, fmt.Errorf("no answer: %w", ctx.Err())
			}
			return nil, fmt.Errorf("%w (gave up: %w)", cause, ctx.Err())
		}
	}
}

func connect(ctx context.Context, cfg config) (*Store, error) {
	client, err := newClient(ctx, cfg.client)
	if err != nil {
		return nil, err
	}
	s := &Store{client: client, prefix: cfg.prefix + ":" + formatVersion, name: cfg.name}
	if err := s.tryOut(ctx); err != nil {
		go client.Close() // it waits for a server that hangs
		return nil, err
	}
	return s, nil
}
