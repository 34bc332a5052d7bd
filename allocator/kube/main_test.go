package kube_test

import (
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"k8s.io/client-go/rest"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/kube"
	"github.com/allocrouter/allocrouter/internal/devtools/controlplane"
)

func TestMain(m *testing.M) { controlplane.Main(m) }

const allocated = `{"status": {"state": "Allocated", "gameServerName": "gs-1"}}`

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newClient(t *testing.T, config *rest.Config) *kube.Client {
	t.Helper()
	client, err := kube.NewClient(config)
	must(t, err)
	t.Cleanup(func() { client.Close() })
	return client
}

// serve starts an HTTP/2 server in place of the API server, for what a real one cannot be made to do.
func serve(t *testing.T, handler http.HandlerFunc) *rest.Config {
	server := httptest.NewUnstartedServer(handler)
	server.EnableHTTP2 = true
	return start(t, server)
}

func start(t *testing.T, server *httptest.Server) *rest.Config {
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	return &rest.Config{Host: server.URL, TLSClientConfig: rest.TLSClientConfig{CAData: ca}}
}

func answer(w http.ResponseWriter, code int, body string) {
	w.WriteHeader(code)
	_, _ = io.WriteString(w, body)
}

func anyServer() *allocationpb.AllocationRequest {
	return &allocationpb.AllocationRequest{Namespace: "default"}
}

// request parses the fields of a request in the namespace default.
func request(t *testing.T, fields string) *allocationpb.AllocationRequest {
	t.Helper()
	req := new(allocationpb.AllocationRequest)
	must(t, protojson.Unmarshal([]byte("{"+fields+"}"), req))
	req.Namespace = "default"
	return req
}

func wantStatus(t *testing.T, err error, code codes.Code, parts ...string) {
	t.Helper()
	if status.Code(err) != code {
		t.Errorf("got %v, want the code %v", err, code)
	}
	for _, part := range parts {
		if !strings.Contains(status.Convert(err).Message(), part) {
			t.Errorf("got %v, want a message with %q", err, part)
		}
	}
}
