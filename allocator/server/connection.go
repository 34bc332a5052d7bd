package server

import (
	"context"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/allocrouter/allocrouter/allocator/server/internal/acceptor"
	"github.com/allocrouter/allocrouter/allocator/server/internal/uploads"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// connection is what a request knows of its connection to one of Serve's ports.
type connection struct {
	*acceptor.Conn
	uploads *uploads.Connection
}

func (s *Server) newConnection(accepted net.Conn) *connection {
	return &connection{Conn: accepted.(*acceptor.Conn), uploads: s.uploads.NewConnection()}
}

type connectionKey struct{}

func withConnection(ctx context.Context, conn *connection) context.Context {
	return context.WithValue(ctx, connectionKey{}, conn)
}

// connectionOf returns nil for a request to an embedded Server.
func connectionOf(ctx context.Context) *connection {
	conn, _ := ctx.Value(connectionKey{}).(*connection)
	return conn
}

// beginBody starts the upload of an HTTP request's body, and returns the body to read.
func (c *connection) beginBody(w http.ResponseWriter, header http.Header, body io.Reader) (upload *uploads.Upload, _ io.Reader, err error) {
	interrupt := func() {
		_ = http.NewResponseController(w).SetReadDeadline(time.Unix(1, 0)) // fails only if the connection has closed
	}
	if wire.HasWait(header) {
		upload, err = c.uploads.BeginWaiting(headerBytes(header), interrupt)
	} else {
		upload, err = c.uploads.Begin(interrupt)
	}
	return upload, countingReader{body, c.uploads}, err
}

// countingReader counts what it reads towards a connection's uploads.
type countingReader struct {
	reader  io.Reader
	uploads *uploads.Connection
}

func (r countingReader) Read(p []byte) (int, error) {
	n, err := r.reader.Read(p)
	r.uploads.Received(n)
	return n, err
}

// endBody ends the upload of a body whose reading returned err. If the upload
// was aborted, that is the cause of err, and is returned in its place.
func endBody(upload *uploads.Upload, size int, err error) error {
	if aborted := upload.End(size); aborted != nil {
		return aborted
	}
	return err
}
