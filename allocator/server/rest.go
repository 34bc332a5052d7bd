package server

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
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
	reply, pairs, err := s.allocate(withVia(r.Context(), r.Header), client, header, req)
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

// restHeaders reads HTTP headers as gRPC would have delivered them.
func restHeaders(h http.Header) (headers, error) {
	keys := h.Values(wire.KeyHeader)
	if standard := h.Values("Idempotency-Key"); len(keys) == 0 && len(standard) > 0 {
		// Its specification puts it in quotes, and most clients do not.
		if keys = []string{strings.Trim(standard[len(standard)-1], `"`)}; keys[0] == "" {
			return nil, errors.New("header Idempotency-Key is empty")
		}
	}
	var binaryKeys []string
	for _, encoded := range h.Values(wire.BinaryKeyHeader) {
		key, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(encoded, "="))
		if err != nil {
			return nil, fmt.Errorf("header %s is not base64", wire.BinaryKeyHeader)
		}
		binaryKeys = append(binaryKeys, string(key))
	}
	return func(name string) []string {
		switch name {
		case wire.KeyHeader:
			return keys
		case wire.BinaryKeyHeader:
			return binaryKeys
		default:
			return h.Values(name)
		}
	}, nil
}

// withVia puts the via header where the Router looks for loops.
func withVia(ctx context.Context, h http.Header) context.Context {
	// Anything but printable ASCII would fail the call to the cluster.
	via := strings.FieldsFunc(strings.Join(h.Values(wire.ViaHeader), ","), func(r rune) bool { return r == ',' || r <= ' ' || r > '~' })
	if len(via) == 0 {
		return ctx
	}
	return metadata.NewIncomingContext(ctx, metadata.MD{wire.ViaHeader: via})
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
