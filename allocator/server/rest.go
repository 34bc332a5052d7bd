package server

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/restjson"
	"github.com/allocrouter/allocrouter/internal/wire"
)

const (
	restPath = "/gameserverallocation"
	// reasonHeader stands in for the error's details, which stay empty as Agones' are.
	reasonHeader = "allocrouter-reason"
)

// ServeHTTP answers POST /gameserverallocation as Agones does, except that JSON
// which Agones would ignore is either understood or refused by name.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// Your server may not support deadlines, and then its own timeouts apply.
	control := http.NewResponseController(w)
	_ = control.SetReadDeadline(time.Now().Add(bodyTimeout))
	body, err := s.answerREST(w, r)
	_ = control.SetWriteDeadline(time.Now().Add(bodyTimeout))
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	if err != nil {
		writeError(w, status.Convert(err))
		return
	}
	_, _ = w.Write(body)
}

func (s *Server) answerREST(w http.ResponseWriter, r *http.Request) (_ []byte, err error) {
	var client string
	if c, ours := r.Context().Value(connKey{}).(*conn); ours {
		if client, err = c.enter(); err == nil {
			defer c.leave()
		}
	} else {
		client, err = s.identify(r.TLS)
	}
	switch {
	case err != nil:
		return nil, err
	case r.URL.Path != restPath:
		return nil, status.Error(codes.NotFound, "Not Found")
	case r.Method != http.MethodPost:
		return nil, status.Error(codes.Unimplemented, "Method Not Allowed")
	}
	req, err := s.readBody(w, r)
	if err != nil {
		return nil, err
	}
	// Left in place, the deadline would cancel a call that outlasts it.
	_ = http.NewResponseController(w).SetReadDeadline(time.Time{})
	header, err := restHeaders(r.Header)
	if err != nil {
		return nil, s.invalid(err)
	}
	ctx, cancel, err := withTimeout(withVia(r.Context(), r.Header), r.Header)
	if err != nil {
		return nil, s.invalid(err)
	}
	defer cancel()
	reply, pairs, err := s.allocate(ctx, client, header, req)
	if err != nil {
		return nil, err
	}
	for pair := range slices.Chunk(pairs, 2) {
		w.Header().Set(pair[0], pair[1])
	}
	spaced, err := protojson.MarshalOptions{EmitUnpopulated: true}.Marshal(reply)
	if err != nil {
		return nil, err
	}
	var body bytes.Buffer
	err = json.Compact(&body, spaced) // protojson varies its spaces from build to build
	return body.Bytes(), err
}

func (s *Server) readBody(w http.ResponseWriter, r *http.Request) (*allocationpb.AllocationRequest, error) {
	errTooLarge := func() error { return s.invalid(errors.New("the request is larger than 1 MiB")) }
	if r.ContentLength > maxRequestBytes {
		return nil, errTooLarge()
	}
	var body bytes.Buffer
	limited := http.MaxBytesReader(w, r.Body, maxRequestBytes)
	n, err := body.ReadFrom(io.LimitReader(limited, smallBody))
	if n == smallBody && err == nil {
		if !s.limits.addLargeBodies(1) {
			return nil, s.overloaded(errors.New("it is reading too many large requests"))
		}
		defer s.limits.addLargeBodies(-1)
		_, err = body.ReadFrom(limited)
	}
	switch _, tooLarge := errors.AsType[*http.MaxBytesError](err); {
	case tooLarge:
		return nil, errTooLarge()
	case isTimeout(err):
		return nil, s.tooSlow()
	case err != nil:
		return nil, s.invalid(fmt.Errorf("reading the request: %w", err))
	}
	req, err := restjson.Request(body.Bytes())
	if err != nil {
		return nil, s.invalid(err)
	}
	return req, nil
}

func writeError(w http.ResponseWriter, answer *status.Status) {
	reason := wire.ReasonOf(answer)
	if reason != "" {
		w.Header().Set(reasonHeader, string(reason))
	}
	if reason == wire.Overloaded {
		w.Header().Set("Retry-After", "1")
	}
	w.WriteHeader(httpStatusOf(answer.Code()))
	message, _ := json.Marshal(answer.Message()) // a string always encodes
	_, _ = fmt.Fprintf(w, `{"code":%d,"message":%s,"details":[]}`, answer.Code(), message)
}
