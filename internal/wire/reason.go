package wire

import (
	"strconv"
	"strings"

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
	NoRegion       Reason = "NO_REGION"
	// NoFleet is NoCapacity for a fleet that no cluster has.
	NoFleet Reason = "NO_FLEET"
	// Pending means that a key's call is still under way, and Canceled that its key was released meanwhile.
	Pending  Reason = "PENDING"
	Canceled Reason = "CANCELED"
	// Ended means that the match of a key is over.
	Ended Reason = "ENDED"
	// NotFound and Shared come only from finding and releasing.
	NotFound Reason = "NOT_FOUND"
	Shared   Reason = "SHARED"
	// Overloaded is a refusal past a limit of the server, or of the calls that wait.
	Overloaded Reason = "OVERLOADED"
	// Refused is never sent. It is what Meaning makes of "not permitted" and "not implemented".
	Refused Reason = "REFUSED"
)

const (
	domain   = "allocrouter"
	placeKey = "place"
)

// Status returns a status that carries the reason.
func (r Reason) Status(code codes.Code, message string) *status.Status {
	return r.status(code, message, nil)
}

// PendingStatus returns the status of Pending, which carries the call's place in line.
func PendingStatus(message string, place int) *status.Status {
	return Pending.status(codes.NotFound, message, map[string]string{placeKey: strconv.Itoa(place)})
}

func (r Reason) status(code codes.Code, message string, facts map[string]string) *status.Status {
	plain := status.New(code, message)
	if detailed, err := plain.WithDetails(&errdetails.ErrorInfo{Domain: domain, Reason: string(r), Metadata: facts}); err == nil {
		return detailed
	}
	return plain
}

// ReasonOf returns the reason that s carries, or "".
func ReasonOf(s *status.Status) Reason { return Reason(infoOf(s).GetReason()) }

// PlaceOf returns the place in line that s carries, or 0.
func PlaceOf(s *status.Status) int {
	place, _ := strconv.Atoi(infoOf(s).GetMetadata()[placeKey])
	return place
}

func infoOf(s *status.Status) *errdetails.ErrorInfo {
	for _, detail := range s.Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok && info.GetDomain() == domain {
			return info
		}
	}
	return nil
}

// Meaning reads the error of a request that was sent, to Agones or to one of our
// servers. Whatever does not prove that nothing was allocated is unknown.
func Meaning(s *status.Status) Reason {
	switch reason := ReasonOf(s); reason {
	case NoCapacity, Unavailable, OutcomeUnknown, NoPolicy, InvalidRequest, Closed, Overloaded:
		return reason
	case NoFleet:
		return NoCapacity
	case NoRegion:
		return NoPolicy
	}
	switch code, message := s.Code(), s.Message(); {
	case code == InvalidCode, strings.HasPrefix(message, "grpc: error while marshaling"):
		return InvalidRequest
	case strings.Contains(message, NoServerMessage):
		return NoCapacity
	case message == NoPolicyMessage:
		return NoPolicy
	case code == codes.InvalidArgument:
		return InvalidRequest
	case code == codes.Aborted:
		return Overloaded
	case code == codes.PermissionDenied, code == codes.Unauthenticated, code == codes.Unimplemented:
		return Refused
	default:
		return OutcomeUnknown
	}
}
