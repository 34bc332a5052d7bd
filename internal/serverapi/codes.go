package serverapi

import (
	"fmt"
	"maps"
	"net/http"
	"slices"

	"google.golang.org/grpc/codes"
)

// codeOf has the HTTP statuses that Agones turns into a gRPC error code.
var codeOf = map[int]codes.Code{
	http.StatusBadRequest:          codes.InvalidArgument,
	http.StatusUnauthorized:        codes.Unauthenticated,
	http.StatusForbidden:           codes.PermissionDenied,
	http.StatusNotFound:            codes.NotFound,
	http.StatusConflict:            codes.AlreadyExists,
	http.StatusTooManyRequests:     codes.ResourceExhausted,
	499:                            codes.Canceled,
	http.StatusInternalServerError: codes.Internal,
	http.StatusNotImplemented:      codes.Unimplemented,
	http.StatusServiceUnavailable:  codes.Unavailable,
	http.StatusGatewayTimeout:      codes.DeadlineExceeded,
}

// NoCapacityCode returns the gRPC code of "no server" under Agones' --http-unallocated-status-code.
func NoCapacityCode(httpStatus int) (codes.Code, error) {
	if httpStatus == http.StatusUnprocessableEntity { // Agones makes it InvalidArgument, and so 400 over REST
		return codes.InvalidArgument, nil
	}
	code, known := codeOf[httpStatus]
	if !known {
		return code, fmt.Errorf("the HTTP status for no capacity is %d, and must be one of %v", httpStatus, slices.Sorted(maps.Keys(codeOf)))
	}
	return code, nil
}

// HTTPStatus returns the status that stands for a gRPC error code over REST.
func HTTPStatus(code codes.Code) int {
	for httpStatus, candidate := range codeOf {
		if candidate == code {
			return httpStatus
		}
	}
	return http.StatusInternalServerError
}
