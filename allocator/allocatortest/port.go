package allocatortest

import "net"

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

func (p loopbackPort) listen() (net.Listener, error) { return net.Listen("tcp", p.address()) }

func (p loopbackPort) release() {
	p.far.Close()
	p.near.Close()
}
