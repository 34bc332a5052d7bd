package conformance_test

import (
	"context"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
)

// A link cannot read TLS, so it knows a reply by its size. ballast is an
// annotation that makes one far longer than any handshake or health check.
const longerThanChatter = 10 << 10

var ballast = labels{"conformance/ballast": strings.Repeat("x", 2*longerThanChatter)}

// link is a TCP relay to the scene's allocator that can cut a reply short.
type link struct {
	address string
	onCut   atomic.Pointer[func()] // set while the next reply is to be lost

	mu   sync.Mutex
	down bool
	open []net.Conn
}

func (s *scene) newLink() *link {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	s.must(err)
	l := &link{address: listener.Addr().String()}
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
			if l.admit(client) {
				running.Go(func() { l.relay(client, s.endpoint) })
			}
		}
	})
	return l
}

// loseReply cuts the connection that next carries a server, just after calling onCut.
func (l *link) loseReply(onCut func()) { l.onCut.Store(&onCut) }

// setDown cuts every connection, and hangs up on new ones while down.
func (l *link) setDown(down bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, conn := range l.open {
		conn.Close()
	}
	l.down, l.open = down, nil
}

func (l *link) admit(client net.Conn) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.down {
		client.Close()
		return false
	}
	l.open = append(l.open, client)
	return true
}

func (l *link) relay(client net.Conn, endpoint string) {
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
		l.relayAnswers(client, server)
	}()
	<-ctx.Done()
}

func (l *link) relayAnswers(client io.Writer, server io.Reader) {
	var armed *func()
	buffer, sinceArmed := make([]byte, 4<<10), 0
	for {
		n, err := server.Read(buffer)
		if err != nil {
			return
		}
		if now := l.onCut.Load(); now != armed {
			armed, sinceArmed = now, 0
		}
		if sinceArmed += n; armed != nil && sinceArmed > longerThanChatter && l.onCut.CompareAndSwap(armed, nil) {
			(*armed)()
			return
		}
		if _, err := client.Write(buffer[:n]); err != nil {
			return
		}
	}
}
