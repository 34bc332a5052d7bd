package server

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/allocrouter/allocrouter/internal/wire"
)

const (
	restPath = "/gameserverallocation"
	// reasonHeader stands in for the error's details, which stay empty as Agones' are.
	reasonHeader = "allocrouter-reason"
)

// ServeHTTP answers POST /gameserverallocation as Agones does, except that JSON
// which Agones would ignore is either understood or refused by name. It also
// answers GET and DELETE /allocations/{key}, which find and release a key's server or its ticket.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// Your server may not support deadlines, and then its own timeouts apply.
	control := http.NewResponseController(w)
	_ = control.SetReadDeadline(time.Now().Add(bodyTimeout))
	if wire.HasWait(r.Header) {
		_ = control.SetWriteDeadline(time.Time{}) // your server's WriteTimeout would cut the wait short
	}
	body, err := s.answerREST(w, r)
	if isKeyRoute(r) { // net/http may yet read a body that was sent with it
		_ = control.SetReadDeadline(time.Now().Add(bodyTimeout))
	}
	_ = control.SetWriteDeadline(time.Now().Add(bodyTimeout))
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	if err != nil {
		writeError(w, r, status.Convert(err))
		return
	}
	_, _ = w.Write(body)
}

// answerREST returns the body of a successful answer, or a gRPC status.
func (s *Server) answerREST(w http.ResponseWriter, r *http.Request) ([]byte, error) {
	client, done, err := s.authenticate(r.Context(), r.TLS, restHeaders(r.Header))
	if err != nil {
		chargeRefusal(w, r)
		if s.config.access.Tokens != nil && status.Code(err) == codes.Unauthenticated {
			w.Header().Set("WWW-Authenticate", "Bearer")
		}
		return nil, s.recordRESTRefusal(r, client, err)
	}
	defer done()
	body, err := s.answerRoute(w, r, client)
	return body, s.recordRESTRefusal(r, client, err)
}

func (s *Server) answerRoute(w http.ResponseWriter, r *http.Request, client string) ([]byte, error) {
	switch {
	case r.URL.Path == restPath && r.Method == http.MethodPost:
		return s.postAllocation(w, r, client)
	case isKeyRoute(r):
		return s.answerKey(w, r, client)
	case r.URL.Path == restPath, strings.HasPrefix(r.URL.Path, keysPath):
		return nil, status.Error(codes.Unimplemented, "Method Not Allowed")
	default:
		return nil, status.Error(codes.NotFound, "Not Found")
	}
}

func (s *Server) postAllocation(w http.ResponseWriter, r *http.Request, client string) ([]byte, error) {
	req, err := s.readRequest(w, r)
	if err != nil {
		return nil, err
	}
	ctx, cancel, err := withTimeout(withVia(r.Context(), r.Header), r.Header)
	if err != nil {
		return nil, s.invalidRequestError(err)
	}
	defer cancel()
	from := caller{client: client, header: restHeaders(r.Header)}
	reply, replyHeaders, err := s.allocate(ctx, from, req)
	setHeaders(w, replyHeaders)
	if err != nil {
		options, _ := from.header.options() // a call that is pending has had them read
		locateTicket(w, err, req.GetNamespace(), options.Key)
		return nil, err
	}
	return marshalReply(reply)
}

func setHeaders(w http.ResponseWriter, pairs []string) {
	for pair := range slices.Chunk(pairs, 2) {
		w.Header().Set(pair[0], pair[1])
	}
}

func marshalReply(reply proto.Message) ([]byte, error) {
	spaced, err := protojson.MarshalOptions{EmitUnpopulated: true}.Marshal(reply)
	if err != nil {
		return nil, err
	}
	var body bytes.Buffer
	err = json.Compact(&body, spaced) // protojson varies its spaces from build to build
	return body.Bytes(), err
}

func writeError(w http.ResponseWriter, r *http.Request, answer *status.Status) {
	reason := wire.ReasonOf(answer)
	if reason != "" {
		w.Header().Set(reasonHeader, string(reason))
	}
	if reason == wire.Pending {
		writePending(w, r, answer)
		return
	}
	if reason == wire.Overloaded || reason == wire.Closed {
		w.Header().Set("Retry-After", "1")
	}
	if reason == wire.Overloaded && r.ProtoMajor == 1 && wire.HasWait(r.Header) {
		w.Header().Set("Connection", "close") // or refused waiters would fill the connections that are left
	}
	w.WriteHeader(httpStatusOf(answer.Code(), reason))
	message, _ := json.Marshal(answer.Message()) // a string always encodes
	_, _ = fmt.Fprintf(w, `{"code":%d,"message":%s,"details":[]}`, answer.Code(), message)
}
