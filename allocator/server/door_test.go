package server

import (
	"container/list"
	"net"
	"testing"
)

type socket struct {
	net.Conn
	closed bool
}

func (s *socket) Close() error { s.closed = true; return nil }

func TestStrangersMakeRoomAndClientsDoNot(t *testing.T) {
	d := &door{open: map[*conn]*list.Element{}}
	arrive := func() (*conn, bool) {
		c := &conn{door: d, socket: new(socket)}
		c.Conn = c.socket
		return c, d.remember(c)
	}
	stranger, _ := arrive()
	var client *conn
	for range maxConnections {
		var ok bool
		if client, ok = arrive(); !ok {
			t.Fatal("a stranger kept a client out")
		}
		d.recognize(client, "client")
	}
	if !stranger.socket.(*socket).closed {
		t.Error("the stranger is still connected")
	}
	if _, ok := arrive(); ok {
		t.Error("there is no limit")
	}
	client.Close()
	if _, ok := arrive(); !ok {
		t.Error("a closed connection still counts")
	}
}
