package server

import (
	"bytes"
	"context"
	"encoding/base64"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// messagePrefixBytes is the flag and the length that come before a gRPC message.
const messagePrefixBytes = 5

// sharedPort serves each request by its own protocol, since a proxy may send
// gRPC and REST over one connection. A gRPC library's connection does not come here.
type sharedPort struct {
	server *Server
	// grpc must not be stopped gracefully, which its ServeHTTP does not support.
	// The HTTP server's shutdown waits for its calls.
	grpc     *grpc.Server
	stopping context.Context
}

func (p sharedPort) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if !isGRPC(r) {
		p.server.ServeHTTP(w, r)
		return
	}
	if err := p.serveGRPC(w, r); err != nil {
		writeGRPCError(w, status.Convert(p.server.recordRESTRefusal(r, "", err)))
	}
}

func isGRPC(r *http.Request) bool {
	mediaType, _, _ := strings.Cut(r.Header.Get("Content-Type"), ";")
	mediaType, _, _ = strings.Cut(mediaType, "+")
	return r.ProtoMajor == 2 && mediaType == "application/grpc"
}

// serveGRPC returns an error if it refuses the call before gRPC has it.
// gRPC's ServeHTTP takes in all that a client sends, so the limits are applied here.
func (p sharedPort) serveGRPC(w http.ResponseWriter, r *http.Request) error {
	ctx := r.Context()
	if err := p.server.screen(ctx, restHeaders(r.Header)); err != nil {
		chargeRefusal(w, r)
		return err
	}
	// One byte past the limit is enough for gRPC to refuse the message in its own words.
	body := io.LimitReader(r.Body, messagePrefixBytes+maxRequestBytes+1)
	upload, counted, err := connectionOf(ctx).beginBody(w, r.Header, body)
	if err != nil {
		return p.server.uploadError(err)
	}
	defer func() { _ = upload.End(0) }() // gRPC may run no handler

	if strings.HasPrefix(r.URL.Path, "/grpc.reflection.") {
		// Its client sends one message after another, and waits for each answer.
		_ = http.NewResponseController(w).SetReadDeadline(time.Time{})
	} else {
		body, err = readAhead(counted)
		if err != nil {
			return p.server.uploadError(endBody(upload, 0, err))
		}
	}

	if isStandard(r.URL.Path) {
		var cancel context.CancelFunc
		ctx, cancel = cancelAtStop(ctx, p.stopping)
		defer cancel()
	}
	call := r.WithContext(withUpload(ctx, upload))
	call.Body = readCloser{body, r.Body}
	p.grpc.ServeHTTP(&replyWriter{ResponseWriter: w}, call)
	return nil
}

// readAhead reads all of body, and returns it to be read again. A large one goes
// into gRPC's pooled buffers, so that an aborted upload leaves little garbage.
func readAhead(body io.Reader) (io.Reader, error) {
	start, err := io.ReadAll(io.LimitReader(body, smallBody))
	if err != nil || len(start) < smallBody {
		return bytes.NewReader(start), err
	}
	rest, err := mem.ReadAll(body, mem.DefaultBufferPool())
	defer rest.Free() // its Reader has references of its own
	if err != nil {
		return nil, err
	}
	return io.MultiReader(bytes.NewReader(start), rest.Reader()), nil
}

type readCloser struct {
	io.Reader
	io.Closer
}

// replyWriter gives up on a client that does not take a message, which would otherwise hold its memory.
type replyWriter struct {
	http.ResponseWriter
	hasDeadline bool
}

func (w *replyWriter) Write(p []byte) (int, error) {
	if !w.hasDeadline {
		w.hasDeadline = true
		_ = http.NewResponseController(w.ResponseWriter).SetWriteDeadline(time.Now().Add(bodyTimeout))
	}
	return w.ResponseWriter.Write(p)
}

// Flush ends a message. A stream may then be silent for as long as it likes.
func (w *replyWriter) Flush() {
	control := http.NewResponseController(w.ResponseWriter)
	_ = control.Flush() // gRPC learns of a failure from the request's context
	if w.hasDeadline {
		w.hasDeadline = false
		_ = control.SetWriteDeadline(time.Time{})
	}
}

// writeGRPCError answers with headers alone, which gRPC calls a trailers-only response.
func writeGRPCError(w http.ResponseWriter, answer *status.Status) {
	details, _ := proto.Marshal(answer.Proto()) // its message is valid UTF-8, so it encodes
	header := w.Header()
	header.Set("Content-Type", "application/grpc")
	header.Set("Grpc-Status", strconv.Itoa(int(answer.Code())))
	header.Set("Grpc-Message", url.PathEscape(answer.Message()))
	header.Set("Grpc-Status-Details-Bin", base64.RawStdEncoding.EncodeToString(details))
}
