package controlplane

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/pki"
	"github.com/allocrouter/allocrouter/internal/restjson"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// AllocationAPIPath is the path of the API that serves GameServerAllocations.
const AllocationAPIPath = "/apis/allocation.agones.dev/v1"

const apiServiceManifest = `
apiVersion: v1
kind: Service
metadata: {name: extensions, namespace: default}
spec: {type: ExternalName, externalName: localhost}
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1.allocation.agones.dev}
spec:
  group: allocation.agones.dev
  version: v1
  groupPriorityMinimum: 1000
  versionPriority: 15
  insecureSkipTLSVerify: true
  service: {name: extensions, namespace: default, port: %d}
`

// ServeAllocations stands in for Agones' extensions program until the test ends.
// It serves GameServerAllocations behind an APIService, and has backend answer
// them. When backend's link fails, so does the API server's.
//
// The function that it returns stops the stand-in and leaves the APIService.
func (c *Cluster) ServeAllocations(t testing.TB, backend allocationpb.AllocationServiceClient) (stop func()) {
	t.Helper()
	mux := http.NewServeMux()
	mux.HandleFunc("GET "+AllocationAPIPath, func(w http.ResponseWriter, _ *http.Request) {
		writeJSON(w, http.StatusOK, object{"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": "allocation.agones.dev/v1"})
	})
	mux.Handle("POST "+AllocationAPIPath+"/namespaces/{namespace}/gameserverallocations", extension{backend})

	identity := pki.MustIssue(nil, pki.Spec{Usage: pki.Server, Name: "extensions", Hosts: []string{"localhost"}})
	server := httptest.NewUnstartedServer(mux)
	server.EnableHTTP2 = true
	server.TLS = &tls.Config{Certificates: []tls.Certificate{*identity.TLS}}
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	stop = func() {
		server.CloseClientConnections()
		server.Close()
	}
	t.Cleanup(stop)

	c.Apply(t, fmt.Appendf(nil, apiServiceManifest, server.Listener.Addr().(*net.TCPAddr).Port))
	t.Cleanup(func() {
		c.Kubectl(t, "delete", "apiservice", "v1.allocation.agones.dev")
		if err := c.Await(AllocationAPIPath, http.StatusNotFound); err != nil {
			t.Error(err)
		}
	})
	if err := c.Await(AllocationAPIPath, http.StatusOK); err != nil {
		t.Fatal(err)
	}
	return stop
}

// object is a JSON object. The stand-in shares no types with the client that it tests.
type object = map[string]any

type extension struct {
	backend allocationpb.AllocationServiceClient
}

func (e extension) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	req, err := readAllocation(r)
	if err != nil {
		writeInvalid(w, err.Error())
		return
	}
	reply, err := e.backend.Allocate(r.Context(), req)
	switch failure := status.Convert(err); failure.Code() {
	case codes.OK:
		writeAllocation(w, allocatedStatus(reply))
	case codes.ResourceExhausted:
		writeAllocation(w, object{"state": "UnAllocated"})
	case codes.Aborted:
		writeAllocation(w, object{"state": "Contention"})
	case wire.InvalidCode:
		message, _, _ := strings.Cut(failure.Message(), "%!(EXTRA")
		writeInvalid(w, message)
	case codes.Unavailable:
		panic(http.ErrAbortHandler)
	default:
		http.Error(w, failure.Message(), http.StatusInternalServerError)
	}
}

func readAllocation(r *http.Request) (*allocationpb.AllocationRequest, error) {
	var allocation struct{ Spec json.RawMessage }
	if err := json.NewDecoder(r.Body).Decode(&allocation); err != nil {
		return nil, err
	}
	req, err := restjson.Request(allocation.Spec)
	if err != nil {
		return nil, err
	}
	req.Namespace = r.PathValue("namespace")
	return req, nil
}

func allocatedStatus(reply *allocationpb.AllocationResponse) object {
	counters := object{}
	for name, counter := range reply.GetCounters() {
		counters[name] = object{"count": counter.GetCount().GetValue(), "capacity": counter.GetCapacity().GetValue()}
	}
	lists := object{}
	for name, list := range reply.GetLists() {
		lists[name] = object{"values": list.GetValues(), "capacity": list.GetCapacity().GetValue()}
	}
	return object{
		"state": "Allocated", "gameServerName": reply.GetGameServerName(), "source": reply.GetSource(),
		"address": reply.GetAddress(), "addresses": reply.GetAddresses(), "ports": reply.GetPorts(), "nodeName": reply.GetNodeName(),
		"metadata": reply.GetMetadata(), "counters": counters, "lists": lists,
	}
}

func writeAllocation(w http.ResponseWriter, status object) {
	writeJSON(w, http.StatusCreated, object{"kind": "GameServerAllocation", "apiVersion": "allocation.agones.dev/v1", "status": status})
}

func writeInvalid(w http.ResponseWriter, message string) {
	writeJSON(w, http.StatusUnprocessableEntity, object{
		"kind": "Status", "apiVersion": "v1", "status": "Failure",
		"reason": "Invalid", "code": http.StatusUnprocessableEntity, "message": message,
	})
}

func writeJSON(w http.ResponseWriter, code int, body object) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(body) // the client has left
}
