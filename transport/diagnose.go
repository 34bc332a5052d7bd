package transport

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"syscall"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/internal/advice"
)

// A diagnosis says what was seen, and gives a fix only where one follows from
// that. Otherwise it says where to look.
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
func (s *socket) diagnose(sent bool, rpcErr error) *Error {
	failure := s.snapshot().explain(s.target, sent, rpcErr)
	failure.Address = s.target.Address
	return failure
}

func (p progress) explain(target Target, sent bool, rpcErr error) *Error {
	say := target.GivenIn.Phrases()
	if lookup, ok := errors.AsType[*net.DNSError](p.err); ok {
		return explainLookup(lookup)
	}
	if invalid, ok := errors.AsType[*tls.CertificateVerificationError](p.err); ok {
		return explainServerCertificate(target, invalid)
	}
	if record, ok := errors.AsType[tls.RecordHeaderError](p.err); ok {
		return explainNotTLS(record, say)
	}
	if reply, ok := asHTTPReply(rpcErr); ok {
		return explainHTTPReply(reply)
	}

	alert := peerAlert(p.err)
	timedOut := !p.heard && alert == "" && status.Code(rpcErr) == codes.DeadlineExceeded
	endedAtOurCertificate := p.presented != nil && !p.heard && p.err != nil
	switch {
	case timedOut:
		return p.timedOut(target.Address)
	case !p.accepted:
		return p.explainDial(rpcErr)
	case endedAtOurCertificate:
		return explainClientCertificate(p.presented, p.err, say)
	case !p.handshook || alert != "":
		return explainHandshake(p.err, say)
	case strings.Contains(rpcErr.Error(), "server preface"):
		return explainNotHTTP2(target)
	case !sent && p.err == nil:
		return &Error{Stage: StageCall, Err: rpcErr, Fix: unsentFix(rpcErr)}
	default:
		return &Error{Stage: StageCall, Err: rpcErr, Fix: fixCall}
	}
}

func (p progress) timedOut(address string) *Error {
	if p.resolving {
		cause := errors.New("timed out: the resolver does not answer")
		return &Error{Stage: StageDNS, Address: address, Err: cause, Fix: "check this host's DNS servers"}
	}
	cause := "timed out: the port does not answer"
	if p.accepted {
		cause = "timed out: the port accepted the connection and then stayed silent"
	}
	if p.heard {
		cause = "timed out: the port answers, but its health check does not"
	}
	return &Error{Stage: StageConnect, Address: address, Err: errors.New(cause), Fix: fixSilence}
}

func explainLookup(lookup *net.DNSError) *Error {
	if lookup.IsNotFound {
		return &Error{Stage: StageDNS, Err: lookup, Fix: "check the spelling of the host, and that it resolves from here"}
	}
	return &Error{Stage: StageDNS, Err: lookup, Fix: "check this host's DNS servers"}
}

func (p progress) explainDial(rpcErr error) *Error {
	failure := &Error{Stage: StageConnect, Err: p.err}
	switch {
	case p.err == nil: // the dialer was not ours
		failure.Err = errors.New(status.Convert(rpcErr).Message())
		failure.Fix = "check the address, and the proxy or dialer in use"
	case errors.Is(p.err, syscall.ECONNREFUSED):
		failure.Fix = "nothing listens there: check the port, and that the allocator is running"
	default:
		failure.Fix = "check the address, and the route and firewall on the way to it"
	}
	return failure
}

func explainNotTLS(record tls.RecordHeaderError, say advice.Phrases) *Error {
	if string(record.RecordHeader[:]) == "HTTP/" {
		fix := fixPort + "; if it serves gRPC without TLS, " + say.UsePlaintext
		return &Error{Stage: StageProtocol, Err: errors.New("the port speaks plain HTTP, not TLS"), Fix: fix}
	}
	fix := "check the port; behind a mesh, " + say.UsePlaintext
	return &Error{Stage: StageProtocol, Err: errors.New("the port does not speak TLS"), Fix: fix}
}

// explainHandshake is for a TLS handshake that failed over neither side's certificate.
func explainHandshake(err error, say advice.Phrases) *Error {
	hungUp := err == nil || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
	if hungUp {
		cause := fmt.Errorf("closed during the TLS handshake: %w", err)
		return &Error{Stage: StageConnect, Err: cause, Fix: "check that the port serves TLS and that the load balancer has healthy backends"}
	}
	failure := &Error{Stage: StageConnect, Err: fmt.Errorf("the TLS handshake failed: %w", err)}
	switch peerAlert(err) {
	case "no application protocol":
		return &Error{Stage: StageProtocol, Err: fmt.Errorf("the port does not offer gRPC over TLS: %w", err), Fix: fixPort}
	case "protocol version not supported":
		failure.Fix = "have the server offer TLS 1.2 or later"
	case "unrecognized name":
		failure.Fix = "dial a name that the server knows, or set one with " + say.ServerName
	case "": // our side ended it, and the cause says why
	default:
		failure.Fix = fixCall
	}
	return failure
}

func explainNotHTTP2(target Target) *Error {
	if target.Plaintext {
		fix := "for a TLS port, " + target.GivenIn.Phrases().UseTLS + "; otherwise " + fixPort
		return &Error{Stage: StageProtocol, Err: errors.New("the port does not speak HTTP/2 in plaintext"), Fix: fix}
	}
	return &Error{Stage: StageProtocol, Err: errors.New("the port does not speak HTTP/2"), Fix: fixPort}
}

// explainHTTPReply is for the answer to the last probe, which takes an allocation's own path.
func explainHTTPReply(reply httpReply) *Error {
	seen := strings.TrimSpace(fmt.Sprintf("the port answers a gRPC call with HTTP %d %s", reply.code, http.StatusText(reply.code)))
	if reply.contentType != "" {
		seen += " (" + reply.contentType + ")"
	}
	noSuchPath := reply.code == http.StatusNotFound
	likeREST := strings.HasPrefix(reply.contentType, "application/json") && (noSuchPath || reply.code == http.StatusOK)
	switch {
	case reply.deniesAccess():
		fix := "unless each call brings its own credentials, have the proxy admit this client"
		return &Error{Stage: StageCall, Err: errors.New(seen), Fix: fix}
	case reply.isServerError() || reply.code == http.StatusTooManyRequests:
		return &Error{Stage: StageCall, Err: errors.New(seen), Fix: fixCall}
	case likeREST:
		return &Error{Stage: StageProtocol, Err: errors.New(seen + ", as a REST-only port does"), Fix: fixPort}
	case noSuchPath:
		fix := "if this is a REST-only port, use the allocator's gRPC port; otherwise have the proxy forward " + servicePath
		return &Error{Stage: StageProtocol, Err: errors.New(seen), Fix: fix}
	default:
		return &Error{Stage: StageProtocol, Err: errors.New(seen), Fix: "look at the log of whatever serves that port"}
	}
}

// sentFix has no advice for an answer that speaks for itself.
func sentFix(err error) string {
	switch status.Code(err) {
	case codes.Unknown, codes.Internal, codes.Unavailable, codes.DeadlineExceeded:
		return fixCall
	case codes.Unauthenticated:
		return fixToken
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

// peerAlert returns the name of the TLS alert that the peer sent, or "" if err is
// not one. crypto/tls exports no type for those that it receives.
func peerAlert(err error) string {
	op, ok := errors.AsType[*net.OpError](err)
	if !ok || op.Op != "remote error" {
		return ""
	}
	return strings.TrimPrefix(op.Err.Error(), "tls: ")
}

// isLocalClose reports whether err only says that we gave up and closed the socket.
func isLocalClose(err error) bool {
	_, isDNS := errors.AsType[*net.DNSError](err)
	return !isDNS && (errors.Is(err, net.ErrClosed) || errors.Is(err, context.Canceled))
}
