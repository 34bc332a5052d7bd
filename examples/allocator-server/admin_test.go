package main

import (
	"fmt"
	"net"
	"net/http"
	"testing"
)

// podListener is on loopback, and says that its connections came to a pod's address, as those from a sidecar do.
type podListener struct{ net.Listener }

func (l podListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return podConn{conn}, err
}

type podConn struct{ net.Conn }

func (podConn) LocalAddr() net.Addr { return &net.TCPAddr{IP: net.IPv4(192, 0, 2, 1), Port: 9090} }

func TestOtherPodsGetOnlyTheMetrics(t *testing.T) {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	status := http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})
	for _, test := range []struct {
		fromAnotherPod, open bool
		want                 int
	}{
		{fromAnotherPod: true, want: http.StatusForbidden},
		{fromAnotherPod: true, open: true, want: http.StatusOK},
		{want: http.StatusOK},
	} {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		if test.fromAnotherPod {
			listener = podListener{listener}
		}
		defer serveAdmin(listener, status, test.open).Close()
		for path, want := range map[string]int{
			"/metrics": http.StatusOK,
			"/":        test.want, "/status": test.want, "/calls?key=match": test.want, "/metrics/../calls": test.want,
			"/debug/pprof/": test.want, "/debug/pprof/heap": test.want, "/debug/pprof/trace?seconds=0.01": test.want,
		} {
			reply, err := client.Get(fmt.Sprint("http://", listener.Addr(), path))
			if err != nil {
				t.Fatal(err)
			}
			reply.Body.Close()
			if reply.StatusCode != want {
				t.Errorf("%+v: %s answers %d, want %d", test, path, reply.StatusCode, want)
			}
		}
	}
}
