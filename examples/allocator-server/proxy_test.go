package main

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
)

// haproxyConfig sends every request over one HTTP/2 connection to the server. It listens on descriptor 3.
const haproxyConfig = `
global
  nbthread 1
  maxconn 100
defaults
  mode http
  timeout connect 1m
  timeout client 1m
  timeout server 1m
listen router
  bind fd@3 proto h2
  http-reuse always
  server router %s ssl alpn h2 verify required ca-file client/ca.crt crt client.pem
`

func (s *site) startHAProxy() (address string) {
	program := need(s.TB, "haproxy", "apt install haproxy")
	s.write("client.pem", slices.Concat(s.client.CertPEM, s.client.KeyPEM))
	s.write("haproxy.cfg", fmt.Appendf(nil, haproxyConfig, s.addresses["grpc-port"]))
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	s.must(err)
	defer listener.Close()
	socket, err := listener.File()
	s.must(err)
	defer socket.Close()

	haproxy := exec.CommandContext(s.Context(), program, "-db", "-f", "haproxy.cfg")
	haproxy.Dir = s.dir
	haproxy.ExtraFiles = []*os.File{socket}
	haproxy.Stderr = s.Output()
	s.must(haproxy.Start())
	s.Cleanup(func() { _ = haproxy.Wait() })
	return listener.Addr().String()
}

func TestAProxyMixesProtocolsOnOneConnection(t *testing.T) {
	for _, order := range [][]string{{"gRPC", "REST", "gRPC"}, {"REST", "gRPC", "REST"}} {
		t.Run(order[0]+" first", func(t *testing.T) {
			s := newSite(t, allocatortest.New(t, "eu", allocatortest.WithServers(3))).start()
			proxy := "http://" + s.startHAProxy()
			transport := &http.Transport{Protocols: new(http.Protocols)}
			transport.Protocols.SetUnencryptedHTTP2(true)
			defer transport.CloseIdleConnections()
			post := func(path, contentType string, body []byte) string {
				client := http.Client{Transport: transport, Timeout: patience}
				reply, err := client.Post(proxy+path, contentType, bytes.NewReader(body))
				s.must(err)
				defer reply.Body.Close()
				text, err := io.ReadAll(reply.Body)
				s.must(err)
				return fmt.Sprintf("%s %s %v", reply.Status, text, reply.Trailer)
			}
			for i, protocol := range order {
				name := fmt.Sprintf("eu-%d", i+1)
				if protocol == "gRPC" {
					emptyMessage := make([]byte, 5) // its flag and its length
					s.expect(post(allocationpb.AllocateMethod, "application/grpc", emptyMessage), "200 OK", name, "Grpc-Status:[0]")
				} else {
					s.expect(post("/gameserverallocation", "application/json", []byte("{}")), "200 OK", `"gameServerName":"`+name)
				}
			}
			if metrics := s.get("admin-port", "/metrics"); !strings.Contains(metrics, `{allocrouter_result="accepted"} 1`+"\n") {
				t.Error("the proxy did not keep to one connection")
			}
		})
	}
}
