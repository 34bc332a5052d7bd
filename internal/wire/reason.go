package wire

import (
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Reason is the kind of an error. It travels as a google.rpc.ErrorInfo detail,
// because a gRPC code does not tell "nothing was allocated" from a broken link.
type Reason string

// The reasons.
const (
	NoCapacity     Reason = "NO_CAPACITY"
	Unavailable    Reason = "UNAVAILABLE"
	OutcomeUnknown Reason = "OUTCOME_UNKNOWN"
	NoPolicy       Reason = "NO_POLICY"
	InvalidRequest Reason = "INVALID_REQUEST"
	Closed         Reason = "CLOSED"
	// Overloaded is the server's refusal past one of its limits.
	Overloaded Reason = "OVERLOADED"
)

const domain = "allocrouter"

// Status returns a status that carries the reason.
func (r Reason) Status(code codes.Code, message string) *status.Status {
	plain := status.New(code, message)
	if detailed, err := plain.WithDetails(&errdetails.ErrorInfo{Domain: domain, Reason: string(r)}); err == nil {
		return detailed
	}
	return plain
}

// ReasonOf returns the reason that s carries, or "".
func ReasonOf(s *status.Status) Reason {
	for _, detail := range s.Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok && info.GetDomain() == domain {
			return Reason(info.GetReason())
		}
	}
	return ""
}
