package conformance_test

import (
	"context"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
)

// A relay cannot read TLS, so it knows a reply by its size. padding is an
// annotation that makes one far longer than any handshake or health check.
const replyThreshold = 10 << 10

var padding = labels{"conformance/padding": strings.Repeat("x", 2*replyThreshold)}

// relay forwards TCP to the scene's allocator, and can cut a reply short.
type relay struct {
	address string
	onCut   atomic.Pointer[func()] // set while the next reply is to be lost

	mu   sync.Mutex
	down bool
	open []net.Conn
}

func (s *scene) newRelay() *relay {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	s.must(err)
	r := &relay{address: listener.Addr().String()}
	var running sync.WaitGroup
	s.Cleanup(func() {
		listener.Close()
		running.Wait()
	})
	running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			admitted := r.admit(client)
			if admitted {
				running.Go(func() { r.forward(client, s.endpoint) })
			}
		}
	})
	return r
}

// loseReply cuts the connection that next carries a server, just after calling onCut.
func (r *relay) loseReply(onCut func()) { r.onCut.Store(&onCut) }

// setDown cuts every connection, and hangs up on new ones while down.
func (r *relay) setDown(down bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, conn := range r.open {
		conn.Close()
	}
	r.down = down
	r.open = nil
}

func (r *relay) admit(client net.Conn) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.down {
		client.Close()
		return false
	}
	r.open = append(r.open, client)
	return true
}

func (r *relay) forward(client net.Conn, endpoint string) {
	defer client.Close()
	server, err := net.Dial("tcp", endpoint)
	if err != nil {
		return
	}
	defer server.Close()
	ctx, hangUp := context.WithCancel(context.Background())
	go func() {
		defer hangUp()
		_, _ = io.Copy(server, client) // any end is a hang-up
	}()
	go func() {
		defer hangUp()
		r.forwardAnswers(client, server)
	}()
	<-ctx.Done()
}

func (r *relay) forwardAnswers(client io.Writer, server io.Reader) {
	var armed *func()
	buffer := make([]byte, 4<<10)
	sinceArmed := 0
	for {
		n, err := server.Read(buffer)
		if err != nil {
			return
		}
		if now := r.onCut.Load(); now != armed {
			armed = now
			sinceArmed = 0
		}
		sinceArmed += n
		if armed != nil && sinceArmed > replyThreshold {
			claimed := r.onCut.CompareAndSwap(armed, nil)
			if claimed {
				(*armed)()
				return
			}
		}
		if _, err := client.Write(buffer[:n]); err != nil {
			return
		}
	}
}
