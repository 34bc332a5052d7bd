package sniff_test

import (
	"bytes"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/allocrouter/allocrouter/allocator/server/internal/sniff"
)

func frame(write func(*http2.Framer) error) []byte {
	var data bytes.Buffer
	_ = write(http2.NewFramer(&data, nil))
	return data.Bytes()
}

func preface(settings ...http2.Setting) []byte {
	return append([]byte(http2.ClientPreface), frame(func(f *http2.Framer) error { return f.WriteSettings(settings...) })...)
}

func request(contentType, agent string) []byte {
	var block bytes.Buffer
	encoder := hpack.NewEncoder(&block)
	for _, field := range [][2]string{{":method", "POST"}, {"content-type", contentType}, {"user-agent", agent}} {
		_ = encoder.WriteField(hpack.HeaderField{Name: field[0], Value: field[1]})
	}
	return frame(func(f *http2.Framer) error {
		return f.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: block.Bytes(), EndHeaders: true})
	})
}

func TestOnlyAGRPCLibraryIsTakenForOneAndNothingIsLost(t *testing.T) {
	ack := frame((*http2.Framer).WriteSettingsAck)
	call := request("application/grpc", "grpc-go/1.85.0")
	post := request("application/json", "node")
	body := frame(func(f *http2.Framer) error { return f.WriteData(1, true, bytes.Repeat(ack, 1500)) })
	noPush := http2.Setting{ID: http2.SettingEnablePush}
	var pause []byte
	for name, test := range map[string]struct {
		sent          [][]byte
		greeted, want bool
	}{
		"grpc-go":                {[][]byte{preface(), ack, call, body, ack}, true, true},
		"gRPC's core":            {[][]byte{preface(noPush, http2.Setting{ID: 0xfe03, Val: 1}), ack, call}, true, true},
		"a proxy":                {[][]byte{preface(noPush), call, ack}, false, false},
		"REST that acks late":    {[][]byte{preface(), post, body, ack, ack}, true, false},
		"gRPC written by hand":   {[][]byte{preface(), request("application/grpc", "node"), ack}, true, false},
		"gRPC-Web":               {[][]byte{preface(), request("application/grpc-web", "grpc-web"), ack}, true, false},
		"idle at first":          {[][]byte{preface(), ack, pause, call}, true, false},
		"a pause within a frame": {[][]byte{preface(), call[:4], pause, call[4:], ack}, true, false},
		"large headers":          {[][]byte{preface(), ack, request("application/grpc", "grpc-"+strings.Repeat("~", 9000))}, true, false},
		"HTTP/1":                 {[][]byte{[]byte("GET / HTTP/1.0\r\n\r\n")}, false, false},
		"silent at first":        {[][]byte{pause, preface(), call}, false, false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				client, server := net.Pipe()
				greeting := make(chan []byte)
				go func() {
					data, _ := io.ReadAll(client)
					greeting <- data
				}()
				go func() {
					defer client.Close()
					for _, part := range test.sent {
						if part == nil {
							time.Sleep(time.Minute)
						}
						_, _ = client.Write(part)
					}
					time.Sleep(time.Minute)
				}()
				conn, got := sniff.IsGRPCLibrary(server, 100)
				read, err := io.ReadAll(conn)
				want := slices.Clone(test.sent)
				if i := slices.IndexFunc(want, func(part []byte) bool { return bytes.Equal(part, ack) }); test.greeted {
					want[i] = nil
				}
				if got != test.want || err != nil || !bytes.Equal(read, slices.Concat(want...)) {
					t.Errorf("got %v and %v, and read %.200q", got, err, read)
				}
				if greeted := len(<-greeting) > 0; greeted != test.greeted {
					t.Errorf("greeted: %v", greeted)
				}
			})
		})
	}
}
