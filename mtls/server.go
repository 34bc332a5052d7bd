package mtls

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/allocrouter/allocrouter/internal/certs"
	"github.com/allocrouter/allocrouter/internal/manifest"
	"github.com/allocrouter/allocrouter/internal/poll"
)

// ServerConfig says who a server is and which clients it trusts.
type ServerConfig struct {
	// Dir is the folder with the server's tls.crt and tls.key.
	Dir string
	// ClientCADir is a folder whose *.crt and *.pem files hold the CAs and the
	// single certificates that may call. An empty folder trusts nobody.
	//
	// A *.deny file there shuts clients out all the same. It holds their
	// certificates, or their names one to a line, or both.
	ClientCADir string
	// OptionalCertificate lets a handshake go on without a client certificate, for a server that
	// takes tokens too. Identify still fails for such a client. ClientCADir may then hold only deny files.
	OptionalCertificate bool
	// AnyClient asks for no client certificate. It takes the place of ClientCADir.
	AnyClient bool
	// Logger is told of reloads, of files that cannot be used, and of client CAs that expire soon. The default is slog's.
	Logger *slog.Logger
}

// Server is a server's certificate and its trust in clients. Both follow their
// folders, within about a second, until Close.
type Server struct {
	config   ServerConfig
	pair     atomic.Pointer[tls.Certificate]
	pairErr  atomic.Pointer[error]
	trust    atomic.Pointer[trust] // nil with AnyClient
	stop     context.CancelFunc
	watchers sync.WaitGroup
}

// NewServer reads the folders. A damaged CA is logged and trusts nobody;
// any other fault is an error.
func NewServer(config ServerConfig) (*Server, error) {
	if config.AnyClient == (config.ClientCADir != "") {
		return nil, errors.New("mtls: set either ClientCADir or AnyClient")
	}
	config.Logger = cmp.Or(config.Logger, slog.Default())
	s := &Server{config: config}
	own := poll.Watcher{Paths: []string{filepath.Join(config.Dir, "tls.crt"), filepath.Join(config.Dir, "tls.key")}}
	if err := s.loadPair(own.Read()); err != nil {
		return nil, err
	}
	clients := poll.Watcher{Paths: []string{config.ClientCADir}, Match: isTrustFile}
	if !config.AnyClient {
		first, err := readTrust(config, clients.Read(), &trust{})
		if err != nil {
			return nil, fmt.Errorf("the trusted clients: %w", err)
		}
		s.setTrust(first)
	}
	ctx, stop := context.WithCancel(context.Background())
	s.stop = stop
	s.watchers.Go(func() { own.Follow(ctx, s.reloadPair) })
	if !config.AnyClient {
		s.watchers.Go(func() { clients.Follow(ctx, s.reloadTrust) })
		s.watchers.Go(func() { s.remindOfExpiries(ctx) })
	}
	return s, nil
}

func isTrustFile(name string) bool { return certs.IsCAFile(name) || certs.IsDenyFile(name) }

// Close stops following the folders. What was last read stays in force.
func (s *Server) Close() {
	s.stop()
	s.watchers.Wait()
}

// TLS returns a configuration that takes the present certificate and trust at
// each handshake, resumed ones included. It has no ALPN list. To shut a client
// out of a connection that is already open, call [Server.Identify] again.
func (s *Server) TLS() *tls.Config {
	config := &tls.Config{
		MinVersion:     tls.VersionTLS12,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return s.pair.Load(), nil },
	}
	if !s.config.AnyClient {
		// With no list of issuers to go by, a client sends what it has, and its rejection can be explained.
		config.ClientAuth = tls.RequireAnyClientCert
		if s.config.OptionalCertificate {
			config.ClientAuth = tls.RequestClientCert
		}
		config.VerifyConnection = func(state tls.ConnectionState) error {
			if s.config.OptionalCertificate && len(state.PeerCertificates) == 0 {
				return nil
			}
			_, err := s.Identify(state.PeerCertificates)
			return err
		}
	}
	return config
}

// Expiry returns when the server's own certificate runs out.
func (s *Server) Expiry() time.Time { return s.pair.Load().Leaf.NotAfter }

// Problems lists what is wrong with the folders now.
func (s *Server) Problems() (problems []error) {
	if trust := s.trust.Load(); trust != nil {
		problems = slices.Clone(trust.problems)
	}
	if err := *s.pairErr.Load(); err != nil {
		problems = append(problems, err)
	}
	return problems
}

func parsePair(files []poll.File) (*tls.Certificate, error) {
	if len(files) != 2 || filepath.Base(files[1].Path) != "tls.key" {
		return nil, errors.New("tls.crt and tls.key must be files")
	}
	if err := cmp.Or(files[0].Err, files[1].Err); err != nil {
		return nil, err
	}
	return certs.KeyPair(manifest.Text(files[0].Data), manifest.Text(files[1].Data))
}

func (s *Server) loadPair(files []poll.File) error {
	pair, err := parsePair(files)
	if err != nil {
		err = fmt.Errorf("the server's certificate in %s: %w", s.config.Dir, err)
		s.pairErr.Store(new(err))
		return err
	}
	s.pair.Store(pair)
	s.pairErr.Store(new(error))
	s.config.Logger.Info("server certificate loaded", "names", certs.Names(pair.Leaf), "expires", pair.Leaf.NotAfter)
	if time.Now().After(pair.Leaf.NotAfter) {
		s.config.Logger.Warn("the server's certificate has expired", "folder", s.config.Dir)
	}
	return nil
}

func (s *Server) reloadPair(files []poll.File) {
	if err := s.loadPair(files); err != nil {
		s.config.Logger.Warn("the last good server certificate stays in use", "error", err)
	}
}

func (s *Server) reloadTrust(files []poll.File) {
	next, _ := readTrust(s.config, files, s.trust.Load()) // the error is among its problems
	s.setTrust(next)
}

func (s *Server) setTrust(next *trust) {
	s.trust.Store(next)
	for _, problem := range next.problems {
		s.config.Logger.Warn("problem with the trusted clients", "error", problem)
	}
	s.config.Logger.Info("trusted clients loaded", "certificates", len(next.fileOf), "denied", next.denied())
	s.warnOfExpiries()
}
