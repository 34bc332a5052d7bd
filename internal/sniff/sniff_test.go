package sniff

import (
	"bytes"
	"io"
	"net"
	"slices"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

func frames(write func(*http2.Framer) error) []byte {
	var out bytes.Buffer
	_ = write(http2.NewFramer(&out, nil))
	return out.Bytes()
}

func request(contentType string) []byte {
	var block bytes.Buffer
	_ = hpack.NewEncoder(&block).WriteField(hpack.HeaderField{Name: "content-type", Value: contentType})
	return frames(func(f *http2.Framer) error {
		_ = f.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: block.Next(3)})
		return f.WriteContinuation(1, true, block.Bytes())
	})
}

var (
	settings = frames(func(f *http2.Framer) error { return f.WriteSettings() })
	ack      = frames((*http2.Framer).WriteSettingsAck)
	ping     = frames(func(f *http2.Framer) error { return f.WritePing(false, [8]byte{1}) })
	pong     = frames(func(f *http2.Framer) error { return f.WritePing(true, [8]byte{1}) })
	decoy    = frames(func(f *http2.Framer) error { return f.WriteData(1, false, ack) })
	opening  = slices.Concat([]byte(http2.ClientPreface), settings)
)

// script is a peer whose bytes arrive one at a time.
type script struct {
	net.Conn
	in  io.Reader
	out bytes.Buffer
}

func (s *script) Read(p []byte) (int, error)  { return s.in.Read(p[:1]) }
func (s *script) Write(p []byte) (int, error) { return s.out.Write(p) }
func (*script) SetDeadline(time.Time) error   { return nil }

func TestTheServerSeesAnUntouchedConnection(t *testing.T) {
	grpc, web, rest := request("application/grpc+proto"), request("application/grpc-web"), request("application/json")
	for name, c := range map[string]struct {
		sent, want []byte
		isGRPC     bool
	}{
		"HTTP/1":            {[]byte("PUT /"), []byte("PUT /"), false},
		"idle, then gRPC":   {slices.Concat(opening, ack, ping, grpc, ack, ping), slices.Concat(opening, grpc, ack, ping), true},
		"REST with no wait": {slices.Concat(opening, rest, decoy, ack, ack), slices.Concat(opening, rest, decoy, ack), false},
		"gRPC-Web":          {slices.Concat(opening, web), slices.Concat(opening, web), false},
	} {
		conn, isGRPC, err := Config{}.Conn(&script{in: bytes.NewReader(c.sent)})
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		if got, _ := io.ReadAll(conn); isGRPC != c.isGRPC || !bytes.Equal(got, c.want) {
			t.Errorf("%s: got %v, %q", name, isGRPC, got)
		}
	}
}

func TestTheClientGetsOneAnswerToEachFrame(t *testing.T) {
	peer := &script{in: bytes.NewReader(slices.Concat(opening, ping, request("application/grpc")))}
	conn, _, err := Config{}.Conn(peer)
	if err != nil {
		t.Fatal(err)
	}
	for part := range slices.Chunk(slices.Concat(settings, ack, decoy, ack), 5) {
		_, _ = conn.Write(part)
	}
	if !bytes.HasSuffix(peer.out.Bytes(), slices.Concat(ack, pong, settings, decoy, ack)) {
		t.Errorf("got %q", peer.out.Bytes())
	}
}

func TestTheOpeningIsBounded(t *testing.T) {
	sent := slices.Concat(opening, bytes.Repeat(settings, maxOpening/len(settings)), request("application/grpc"))
	if _, _, err := (Config{}).Conn(&script{in: bytes.NewReader(sent)}); err == nil {
		t.Error("it was all kept")
	}
}
