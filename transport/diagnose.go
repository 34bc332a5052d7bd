package transport

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"strings"
	"syscall"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/internal/certs"
)

const (
	fixPort    = "use the allocator's gRPC port; its REST and health ports are of no use here"
	fixSilence = "check that the load balancer has healthy backends and that no firewall drops the traffic"
	fixCall    = "look at the allocator's log, and at any proxy on the way"
)

// progress is what a connection attempt saw on its way. gRPC reports all of it
// as one string.
type progress struct {
	resolving  bool
	accepted   bool // TCP is open
	handshook  bool
	presented  *tls.Certificate // nil unless the server asked for one
	heard      bool             // the peer has sent something after the handshake
	serverCert *x509.Certificate
	err        error // the first failure of the dial, the handshake or a read
}

// diagnose names the stage at which a new connection failed. sent and rpcErr are
// what its first health check returned.
func (p progress) diagnose(target Target, sent bool, rpcErr error) *Error {
	fail := func(stage Stage, err error, fix string) *Error {
		return &Error{Stage: stage, Address: target.Address, Err: err, Fix: fix}
	}
	if _, ok := errors.AsType[*net.DNSError](p.err); ok {
		return fail(StageDNS, p.err, "check the spelling of the host, and that it resolves from here")
	}
	if invalid, ok := errors.AsType[*tls.CertificateVerificationError](p.err); ok {
		return explainServerCertificate(target, invalid)
	}
	if record, ok := errors.AsType[tls.RecordHeaderError](p.err); ok {
		if string(record.RecordHeader[:]) == "HTTP/" {
			return fail(StageProtocol, errors.New("the port speaks plain HTTP, not TLS"), fixPort+`; if it serves gRPC without TLS, annotate the policy with allocrouter/plaintext: "true"`)
		}
		return fail(StageProtocol, errors.New("the port does not speak TLS"), `check the port; behind a mesh, annotate the policy with allocrouter/plaintext: "true"`)
	}
	switch alerted := isAlert(p.err); {
	case isNotGRPC(rpcErr):
		return fail(StageProtocol, errors.New("the port answers in HTTP, as a REST-only port does"), fixPort)
	case !p.heard && !alerted && status.Code(rpcErr) == codes.DeadlineExceeded:
		return p.timedOut(target.Address)
	case !p.accepted && p.err == nil:
		return fail(StageConnect, errors.New(status.Convert(rpcErr).Message()), "check the address, and the proxy or dialer in use")
	case errors.Is(p.err, syscall.ECONNREFUSED):
		return fail(StageConnect, p.err, "nothing listens there: check the port, and that the allocator is running")
	case !p.accepted:
		return fail(StageConnect, p.err, "check the address, and the route and firewall on the way to it")
	case p.presented != nil && !p.heard && p.err != nil:
		return fail(StageClientCertificate, p.err, clientCertificateFix(p.presented, alerted))
	case alerted:
		return fail(StageProtocol, fmt.Errorf("the port does not offer gRPC over TLS: %w", p.err), fixPort)
	case !p.handshook:
		return fail(StageConnect, fmt.Errorf("closed during the TLS handshake: %w", p.err), "check that the port serves TLS and that the load balancer has healthy backends")
	case strings.Contains(rpcErr.Error(), "server preface") && target.Plaintext:
		return fail(StageProtocol, errors.New("the port does not speak HTTP/2 in plaintext"), "a TLS port needs a policy without allocrouter/plaintext; otherwise "+fixPort)
	case strings.Contains(rpcErr.Error(), "server preface"):
		return fail(StageProtocol, errors.New("the port does not speak HTTP/2"), fixPort)
	case !sent && p.err == nil:
		return fail(StageCall, rpcErr, unsentFix(rpcErr))
	default:
		return fail(StageCall, rpcErr, fixCall)
	}
}

func (p progress) timedOut(address string) *Error {
	if p.resolving {
		return &Error{Stage: StageDNS, Address: address, Err: errors.New("timed out: the resolver does not answer"), Fix: "check this host's DNS servers"}
	}
	cause := "timed out: the port does not answer"
	if p.accepted {
		cause = "timed out: the port accepted the connection and then stayed silent"
	}
	return &Error{Stage: StageConnect, Address: address, Err: errors.New(cause), Fix: fixSilence}
}

func explainServerCertificate(target Target, invalid *tls.CertificateVerificationError) *Error {
	leaf := invalid.UnverifiedCertificates[0]
	failure := &Error{Stage: StageServerCertificate, Address: target.Address, Err: invalid.Err}
	host, wrongName := errors.AsType[x509.HostnameError](invalid.Err)
	unusable, isUnusable := errors.AsType[x509.CertificateInvalidError](invalid.Err)
	switch names := certs.Names(leaf); {
	case wrongName && len(names) == 0:
		failure.Err = errors.New("it has no names at all (no subject alternative name)")
		failure.Fix = `reissue it with the endpoint's name, or check the chain alone: annotate the policy with allocrouter/chain-only: "true"`
	case wrongName:
		failure.Err = fmt.Errorf("it is valid for %s, not for %s", strings.Join(names, ", "), host.Host)
		failure.Fix = "use one of those as the endpoint, or set the expected name with the policy annotation allocrouter/server-name"
	case isUnusable && unusable.Reason == x509.Expired:
		failure.Fix = "renew the server's certificate, or correct this host's clock"
	case isUnusable:
		failure.Fix = "reissue the server's certificate for server use, under a valid CA"
	case target.TLS.RootCAs == nil:
		failure.Fix = fmt.Sprintf("no CA was given, so the system's roots were used; put the CA %q in serverCa or in the Secret's ca.crt", leaf.Issuer)
	default:
		failure.Fix = fmt.Sprintf("put the CA %q in serverCa or in the Secret's ca.crt", leaf.Issuer)
	}
	return failure
}

// sentFix has no advice for an answer that speaks for itself.
func sentFix(err error) string {
	switch status.Code(err) {
	case codes.Unknown, codes.Internal, codes.Unavailable, codes.DeadlineExceeded:
		return fixCall
	default:
		return ""
	}
}

// unsentFix is for a call that failed on our side of a working connection.
func unsentFix(err error) string {
	if code := status.Code(err); code == codes.Canceled || code == codes.DeadlineExceeded {
		return ""
	}
	return "check the per-call credentials and the dial options"
}

func clientCertificateFix(presented *tls.Certificate, alerted bool) string {
	if len(presented.Certificate) == 0 {
		return "the server wants a client certificate and we sent none; name a Secret that has one"
	}
	switch ours, err := x509.ParseCertificate(presented.Certificate[0]); {
	case err != nil:
		return "our certificate is damaged; replace it"
	case time.Now().After(ours.NotAfter):
		return fmt.Sprintf("our certificate %q expired on %s; renew it", ours.Subject, ours.NotAfter.Format(time.RFC3339))
	case !alerted:
		return fmt.Sprintf("the server hung up after seeing %q; unless it is restarting, add the issuer %q to its client CAs", ours.Subject, ours.Issuer)
	default:
		return fmt.Sprintf("add our certificate %q or its issuer %q to the allocator's client CAs", ours.Subject, ours.Issuer)
	}
}

// isAlert reports whether err is a TLS alert from the peer.
func isAlert(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "remote error"
}

// isNotGRPC reports whether err stands for an HTTP reply that gRPC could not
// read. A proxy's 502 or 503 is left out: that is the right port with no backend.
func isNotGRPC(err error) bool {
	if err == nil || status.Code(err) == codes.Unavailable {
		return false
	}
	text := err.Error()
	return strings.Contains(text, "unexpected HTTP status code") || strings.Contains(text, "unexpected content-type") ||
		strings.Contains(text, "missing HTTP content-type")
}

// isLocalClose reports whether err only says that we gave up and closed the socket.
func isLocalClose(err error) bool {
	_, isDNS := errors.AsType[*net.DNSError](err)
	return !isDNS && (errors.Is(err, net.ErrClosed) || errors.Is(err, context.Canceled))
}
