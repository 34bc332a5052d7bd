package server

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/allocrouter/allocrouter/internal/restjson"
)

var (
	errTooLarge           = errors.New("the request is larger than 1 MiB")
	errTooManyLargeBodies = errors.New("it is reading too many large requests")
)

// readRequest reads and parses the body of a REST request.
func (s *Server) readRequest(w http.ResponseWriter, r *http.Request) (request, error) {
	if r.ContentLength > maxRequestBytes {
		return request{}, s.invalidRequestError(errTooLarge)
	}
	body := restBody{server: s}
	defer body.release() // only after the parsing, which takes several times the body's size
	if err := body.upload(w, r); err != nil {
		return request{}, s.uploadError(err)
	}
	// Left in place, the deadline would cancel a call that outlasts it.
	_ = http.NewResponseController(w).SetReadDeadline(time.Time{})
	req, entries, err := restjson.CountedRequest(body.data.Bytes())
	if err != nil {
		return request{}, s.invalidRequestError(err)
	}
	return request{AllocationRequest: req, bytes: proto.Size(req), entries: entries, owned: true}, nil
}

type restBody struct {
	server  *Server
	data    bytes.Buffer
	isLarge bool // it holds one of the server's largeBodies
}

func (b *restBody) upload(w http.ResponseWriter, r *http.Request) error {
	limited := http.MaxBytesReader(w, r.Body, maxRequestBytes)
	conn := connectionOf(r.Context())
	if conn == nil {
		return b.read(limited)
	}
	upload, counted, err := conn.beginBody(w, r.Header, limited)
	if err != nil {
		return err
	}
	err = b.read(counted)
	return endBody(upload, b.data.Len(), err)
}

func (b *restBody) read(body io.Reader) error {
	n, err := b.data.ReadFrom(io.LimitReader(body, smallBody))
	if err != nil || n < smallBody {
		return err
	}
	b.isLarge = b.server.largeBodies.TryAcquire(1)
	if !b.isLarge {
		return errTooManyLargeBodies
	}
	_, err = b.data.ReadFrom(body)
	return err
}

func (b *restBody) release() {
	if b.isLarge {
		b.server.largeBodies.Release(1)
	}
}
