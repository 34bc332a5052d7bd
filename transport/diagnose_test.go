package transport_test

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/allocrouter/allocrouter/internal/pki"
	"github.com/allocrouter/allocrouter/transport"
)

// reissued returns a copy of identity that issuer signs after a change to its certificate.
func reissued(identity, issuer *pki.Identity, change func(*x509.Certificate)) *pki.Identity {
	template := *identity.TLS.Leaf
	change(&template)
	der := must(x509.CreateCertificate(rand.Reader, &template, issuer.TLS.Leaf, template.PublicKey, issuer.TLS.PrivateKey))
	return &pki.Identity{TLS: &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: identity.TLS.PrivateKey}}
}

// alerting answers a ClientHello with a fatal alert.
func alerting(alert byte) peer {
	return raw(func(conn net.Conn) {
		buffer := make([]byte, 1<<14)
		_, _ = conn.Read(buffer)
		_, _ = conn.Write([]byte{21, 3, 3, 0, 2, 2, alert})
		_, _ = conn.Read(buffer)
	})
}

func TestAFixIsGivenOnlyWhenItFollowsFromWhatWasSeen(t *testing.T) {
	yesterday := time.Now().AddDate(0, 0, -1)
	early := func(c *x509.Certificate) { c.NotBefore = time.Now().Add(time.Hour) }
	critical := func(c *x509.Certificate) {
		unknown := c.Extensions[0]
		unknown.Id = []int{1, 2, 3}
		unknown.Critical = true
		c.ExtraExtensions = append(c.ExtraExtensions, unknown)
	}
	serving := func(identity *pki.Identity) dialling { return dialling{peer: allocator(serverTLS(identity))} }
	serverSpec := pki.Spec{Usage: pki.Server, Name: "router", Hosts: []string{"127.0.0.1"}}
	clientSpec := pki.Spec{Usage: pki.Client, Name: "router", Hosts: []string{"127.0.0.1"}}
	expiredCA := func(root *pki.Identity) *pki.Identity {
		return pki.MustIssue(root, pki.Spec{Name: "old", NotAfter: yesterday})
	}
	denying := func(c *tls.Config) {
		c.VerifyConnection = func(tls.ConnectionState) error { return errors.New("denied") }
	}

	for name, test := range map[string]struct {
		dialling
		stage transport.Stage
		// says are phrases of the error, between bars. guess is a wrong fix.
		says, guess string
	}{
		"an edge with no origin": {
			dialling{peer: web(serverTLS(server, offer("h2")), 521)}, transport.StageCall, "HTTP 521", "REST",
		},
		"ours is for servers": {
			dialling{client: presenting(pki.MustIssue(clientCA, serverSpec).TLS)}, ours,
			`reissue our certificate "CN=router" for client use|is serverAuth, and lacks clientAuth`, "client CAs",
		},
		"ours is not valid yet": {
			dialling{client: presenting(reissued(pki.MustIssue(clientCA, clientSpec), clientCA, early).TLS)}, ours,
			"is not valid before", "client CAs",
		},
		"our intermediate expired": {
			dialling{client: presenting(clientUnder(expiredCA(clientCA)))}, ours, `the CA "CN=old" in our chain expired`, "client CAs",
		},
		"ours is refused with no reason": {
			dialling{peer: allocator(serverTLS(server, denying))}, ours, "bad certificate|the server's log has the reason", "add our",
		},
		"theirs is for clients": {
			serving(pki.MustIssue(serverCA, clientSpec)), theirs, "is clientAuth, and lacks serverAuth", "put the CA",
		},
		"theirs is not valid yet": {
			serving(reissued(server, serverCA, early)), theirs, "is not valid yet|clock", "renew",
		},
		"their intermediate expired": {
			serving(pki.MustIssue(expiredCA(serverCA), serverSpec)), theirs, `renew the CA "CN=old"`, "the server's certificate",
		},
		"theirs has an unknown extension": {
			serving(reissued(server, serverCA, critical)), theirs, "unhandled critical extension", "fix:",
		},
		"theirs is signed with SHA-1": {
			serving(reissued(server, serverCA, func(c *x509.Certificate) { c.SignatureAlgorithm = x509.ECDSAWithSHA1 })), theirs,
			"insecure algorithm|SHA-256", "put the CA",
		},
		"an old TLS version":     {dialling{peer: alerting(70)}, connect, "protocol version not supported|TLS 1.2", "gRPC port"},
		"an unknown server name": {dialling{peer: alerting(112)}, connect, "unrecognized name|allocrouter/server-name", "gRPC port"},
		"no common cipher":       {dialling{peer: alerting(40)}, connect, "handshake failure", "gRPC port"},
		"a failing resolver":     {dialling{host: "fails.test"}, transport.StageDNS, "server misbehaving|DNS servers", "spelling"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := transport.Check(t.Context(), test.target(t))
			wantFailure(t, err, test.stage, false, strings.Split(test.says, "|")...)
			if strings.Contains(err.Error(), test.guess) {
				t.Errorf("%q guesses %q", err, test.guess)
			}
		})
	}
}
