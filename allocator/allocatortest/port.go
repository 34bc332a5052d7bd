package allocatortest

import (
	"errors"
	"net"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v4"
)

// port is an address that stays an endpoint's own while nothing listens on it.
type port interface {
	address() string
	listen() (net.Listener, error)
	release()
}

// loopbackPort holds a connection to itself. While that is open, the kernel
// gives the port to nobody who asks for a free one.
type loopbackPort struct{ near, far net.Conn }

func reserveLoopback() (port, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	far, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		return nil, err
	}
	for {
		near, err := listener.Accept()
		if err != nil {
			far.Close()
			return nil, err
		}
		if near.RemoteAddr().String() == far.LocalAddr().String() {
			return loopbackPort{near, far}, nil
		}
		near.Close() // a client of the port's last owner
	}
}

func (p loopbackPort) address() string { return p.near.LocalAddr().String() }

// listen retries because a child process, until it has started, holds a copy
// of the listener that was just closed.
func (p loopbackPort) listen() (net.Listener, error) {
	return backoff.RetryWithData(func() (net.Listener, error) {
		listener, err := net.Listen("tcp", p.address())
		if err != nil && !errors.Is(err, syscall.EADDRINUSE) {
			err = backoff.Permanent(err)
		}
		return listener, err
	}, backoff.WithMaxRetries(backoff.NewConstantBackOff(10*time.Millisecond), 200))
}

func (p loopbackPort) release() {
	p.far.Close()
	p.near.Close()
}
