package transport

import (
	"errors"
	"fmt"
	"strings"

	"google.golang.org/grpc/status"
)

// Stage is the step at which reaching an endpoint failed.
type Stage string

// The stages, in the order that a call passes them.
const (
	StageDNS               Stage = "DNS"
	StageConnect           Stage = "connect"
	StageServerCertificate Stage = "server certificate"
	StageClientCertificate Stage = "our certificate rejected"
	StageProtocol          Stage = "not gRPC"
	StageCall              Stage = "call"
)

// Error is a failure to connect to an endpoint or to call it.
type Error struct {
	Stage   Stage
	Address string
	// Sent is whether the request may have left the process. When it is false,
	// the request had no effect.
	Sent bool
	// Err is the cause. At StageCall it is usually a gRPC status.
	Err error
	// Fix is the likely remedy, if there is one.
	Fix string
}

func (e *Error) Error() string {
	cause := e.Err.Error()
	if s, ok := status.FromError(e.Err); ok {
		cause = fmt.Sprintf("%s: %s", s.Code(), s.Message())
	}
	// Part of the cause is the peer's text, which must not forge lines in a log.
	text := fmt.Sprintf("%s: %s: %s", e.Address, e.Stage, strings.Map(printable, cause))
	if e.Fix != "" {
		text += " (fix: " + e.Fix + ")"
	}
	return text
}

func (e *Error) Unwrap() error { return e.Err }

var (
	errDraining = errors.New("its health check says that it is shutting down")
	errSilent   = errors.New("the connection went silent and failed a health check")
)

func drainingError(address string) *Error {
	return &Error{Stage: StageCall, Address: address, Err: errDraining, Fix: "wait for its replacement to start"}
}

func silenceError(address string, sent bool) *Error {
	return &Error{Stage: StageCall, Address: address, Sent: sent, Err: errSilent, Fix: fixSilence}
}

func printable(r rune) rune {
	if r < ' ' || r == 0x7f {
		return ' '
	}
	return r
}
