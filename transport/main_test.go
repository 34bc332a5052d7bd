package transport_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"

	"go.uber.org/goleak"
	"golang.org/x/net/dns/dnsmessage"
)

// The resolver and the proxy settings belong to the process, so they are
// replaced once, and no test reaches past loopback.
func TestMain(m *testing.M) {
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
		ours, theirs := net.Pipe()
		context.AfterFunc(ctx, func() { theirs.Close() }) // the resolver would read on for seconds
		go answerDNS(theirs)
		return ours, nil
	}}
	proxy := httptest.NewServer(http.HandlerFunc(tunnel))
	if err := errors.Join(os.Setenv("HTTPS_PROXY", proxy.URL), os.Setenv("NO_PROXY", ".test,.invalid")); err != nil {
		panic(err)
	}
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("net/http.(*Server).Serve"))
}

// answerDNS knows replicas.test, fails for fails.test, and never answers for hangs.test.
func answerDNS(conn net.Conn) {
	defer conn.Close()
	buffer := make([]byte, 1024)
	n, _ := conn.Read(buffer)
	var message dnsmessage.Message
	if n < 2 || message.Unpack(buffer[2:n]) != nil {
		return
	}
	question := message.Questions[0]
	message.Response = true
	message.Authoritative = true
	message.Additionals = nil
	switch name := question.Name.String(); {
	case strings.HasPrefix(name, "hangs.test."):
		_, _ = conn.Read(buffer)
		return
	case strings.HasPrefix(name, "fails.test."):
		message.RCode = dnsmessage.RCodeServerFailure
	case name != "replicas.test.":
		message.RCode = dnsmessage.RCodeNameError
	case question.Type == dnsmessage.TypeA:
		for _, ip := range [][4]byte{{127, 0, 0, 1}, {127, 0, 0, 2}} {
			header := dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class}
			message.Answers = append(message.Answers, dnsmessage.Resource{Header: header, Body: &dnsmessage.AResource{A: ip}})
		}
	}
	reply, _ := message.Pack()
	_, _ = conn.Write(append([]byte{0, byte(len(reply))}, reply...))
}

// tunnel is a proxy that takes every host for loopback.
func tunnel(w http.ResponseWriter, r *http.Request) {
	_, port, _ := net.SplitHostPort(r.Host)
	far, err := net.Dial("tcp", "127.0.0.1:"+port)
	if err != nil {
		w.WriteHeader(http.StatusBadGateway)
		return
	}
	near, _, _ := http.NewResponseController(w).Hijack()
	_, _ = io.WriteString(near, "HTTP/1.1 200 OK\r\n\r\n")
	var both sync.WaitGroup
	both.Go(func() { _, _ = io.Copy(near, far); near.Close() })
	both.Go(func() { _, _ = io.Copy(far, near); far.Close() })
	both.Wait()
}
