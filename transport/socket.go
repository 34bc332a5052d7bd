package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"syscall"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
)

// errNoRedial stops gRPC from redialling behind the pool's back.
var errNoRedial = errors.New("allocrouter: this connection has ended")

// socket opens the one network connection of a gRPC channel, as that channel's
// dialer and credentials, and so keeps the typed cause of whatever goes wrong.
type socket struct {
	credentials.TransportCredentials // plaintext; the handshake adds TLS

	target  Target
	heardAt moment       // when the peer last spoke
	streams atomic.Int32 // how many calls it takes at once

	mu       sync.Mutex
	raw      net.Conn
	writer   *pingWriter // nil until the handshake is done
	progress progress
}

func newSocket(target Target) *socket {
	return &socket{TransportCredentials: insecure.NewCredentials(), target: target}
}

func (s *socket) record(change func(*progress)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.progress)
}

func (s *socket) recordError(err error) {
	s.record(func(p *progress) {
		if p.err == nil && !isLocalClose(err) {
			p.err = err
		}
	})
}

func (s *socket) snapshot() progress {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.progress
}

// close closes the network connection, which ends its calls at once.
func (s *socket) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.raw != nil {
		_ = s.raw.Close()
	}
}

// ping asks the peer of an open connection for a sign of life.
func (s *socket) ping() {
	s.mu.Lock()
	writer := s.writer
	s.mu.Unlock()
	writer.ping()
}

// proxied reports whether HTTPS_PROXY applies. gRPC honours it only with its own dialer.
func (s *socket) proxied() bool {
	proxy, _ := http.ProxyFromEnvironment(&http.Request{URL: &url.URL{Scheme: "https", Host: s.target.Address}})
	return proxy != nil
}

func (s *socket) dial(ctx context.Context, address string) (net.Conn, error) {
	if s.snapshot().accepted {
		return nil, errNoRedial
	}
	raw, err := s.dialAnyAddress(ctx, address)
	if err != nil {
		s.recordError(err)
	}
	return raw, err
}

// dialAnyAddress starts at a random one of the host's addresses. net.Dialer
// starts at the first, which would put every connection on one replica.
func (s *socket) dialAnyAddress(ctx context.Context, address string) (net.Conn, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	s.record(func(p *progress) { p.resolving = true })
	ips, err := net.DefaultResolver.LookupHost(ctx, host)
	if err != nil {
		return nil, err
	}
	s.record(func(p *progress) { p.resolving = false })
	rand.Shuffle(len(ips), func(i, j int) { ips[i], ips[j] = ips[j], ips[i] })
	for i, ip := range ips {
		var dialer net.Dialer
		if i < len(ips)-1 {
			dialer.Timeout = dialTimeout / 6
		}
		raw, dialErr := dialer.DialContext(ctx, "tcp", net.JoinHostPort(ip, port))
		if dialErr == nil {
			return raw, nil
		}
		if !errors.Is(err, syscall.ECONNREFUSED) { // says more than a missing IPv6 route
			err = dialErr
		}
	}
	return nil, err
}

func (s *socket) Info() credentials.ProtocolInfo {
	if s.target.Plaintext {
		return s.TransportCredentials.Info()
	}
	return credentials.ProtocolInfo{SecurityProtocol: "tls"}
}

func (s *socket) Clone() credentials.TransportCredentials { return s }

func (s *socket) ClientHandshake(ctx context.Context, authority string, raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	if s.snapshot().accepted { // the dialer was not ours
		return nil, nil, errNoRedial
	}
	s.mu.Lock()
	s.raw = raw
	s.progress.accepted = true
	s.progress.handshook = s.target.Plaintext
	s.mu.Unlock()
	if s.target.Plaintext {
		return s.TransportCredentials.ClientHandshake(ctx, authority, s.watch(raw))
	}
	secure := tls.Client(raw, s.tlsConfig())
	if err := secure.HandshakeContext(ctx); err != nil {
		s.recordError(err)
		return nil, nil, err
	}
	info := credentials.TLSInfo{State: secure.ConnectionState()}
	info.SecurityLevel = credentials.PrivacyAndIntegrity
	s.record(func(p *progress) {
		p.handshook = true
		p.serverCert = info.State.PeerCertificates[0]
	})
	return s.watch(secure), info, nil
}

func (s *socket) tlsConfig() *tls.Config {
	config := s.target.TLS.Clone()
	config.NextProtos = []string{"h2"}
	if config.ServerName == "" {
		config.ServerName, _, _ = net.SplitHostPort(s.target.Address)
	}
	choose := config.GetClientCertificate
	config.GetClientCertificate = func(request *tls.CertificateRequestInfo) (ours *tls.Certificate, err error) {
		switch {
		case choose != nil:
			ours, err = choose(request)
		case len(config.Certificates) > 0:
			ours = &config.Certificates[0]
		default:
			ours = &tls.Certificate{}
		}
		s.record(func(p *progress) { p.presented = ours })
		return ours, err
	}
	return config
}

// watchedConn notes when the peer speaks. Under TLS 1.3 the first read is also
// where a rejected client certificate shows.
type watchedConn struct {
	net.Conn
	socket *socket
	writer *pingWriter
	heard  atomic.Bool
}

func (s *socket) watch(conn net.Conn) net.Conn {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.writer = newPingWriter(conn)
	return &watchedConn{Conn: conn, socket: s, writer: s.writer}
}

func (c *watchedConn) Read(buffer []byte) (int, error) {
	n, err := c.Conn.Read(buffer)
	if err != nil {
		c.socket.recordError(err)
		return n, err
	}
	c.socket.heardAt.mark()
	if !c.heard.Load() {
		c.heard.Store(true)
		c.socket.streams.Store(streamLimit(buffer[:n]))
		c.socket.record(func(p *progress) { p.heard = true })
	}
	return n, nil
}

func (c *watchedConn) Write(data []byte) (int, error) {
	n, err := c.writer.Write(data)
	if err != nil && !c.heard.Load() {
		return len(data), nil // the read fails too, and with the peer's alert rather than a broken pipe
	}
	return n, err
}
