//go:build soak

package soak

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/allocrouter/allocrouter/internal/devtools/controlplane"
	"github.com/allocrouter/allocrouter/internal/restconfig"
)

const fleetManifest = "---\napiVersion: agones.dev/v1\nkind: Fleet\nmetadata: {name: %s, namespace: default}\n"

// ourCluster is the game servers on the real API server, which our allocator writes.
type ourCluster struct {
	t   *testing.T
	api *rest.RESTClient
}

// newOurCluster also writes a kubeconfig for the allocators, which have only the permissions that we ship.
func newOurCluster(t *testing.T, kubeconfig string) *ourCluster {
	plane := controlplane.Shared(t)
	plane.InstallGameServers(t)
	plane.Apply(t, fmt.Appendf(nil, fleetManifest, arena), fmt.Appendf(nil, fleetManifest, lobby))
	plane.Kubectl(t, "apply", "-f", plane.Deploy+"/local-in-process/component/rbac.yaml")
	account := plane.Config(plane.ServiceAccountToken(t, "allocrouter"))
	err := clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"ours": {Server: account.Host, CertificateAuthorityData: account.CAData}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"ours": {Token: account.BearerToken}},
		Contexts:       map[string]*clientcmdapi.Context{"ours": {Cluster: "ours", AuthInfo: "ours"}},
		CurrentContext: "ours",
	}, kubeconfig)
	if err != nil {
		t.Fatal(err)
	}

	config, dialer := restconfig.WithOwnConnections(dynamic.ConfigFor(plane.Config(plane.AdminToken)))
	t.Cleanup(dialer.CloseAll)
	config.QPS = -1
	api, err := rest.UnversionedRESTClientFor(config)
	if err != nil {
		t.Fatal(err)
	}
	return &ourCluster{t: t, api: api}
}

// object is the JSON of a request.
type object = map[string]any

func (c *ourCluster) request(method, name string) *rest.Request {
	return c.api.Verb(method).AbsPath("apis/agones.dev/v1/namespaces", namespace, "gameservers").Suffix(name)
}

func (c *ourCluster) write(method, name string, body any) bool {
	encoded, _ := json.Marshal(body) // it is plain data
	return c.send(c.request(method, name).Body(encoded), nil)
}

// send reports whether it succeeded. A server that has changed or gone meanwhile is no error.
func (c *ourCluster) send(request *rest.Request, result any) bool {
	reply, err := request.Timeout(patience).DoRaw(context.Background())
	if err == nil && result != nil {
		err = json.Unmarshal(reply, result)
	}
	if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err) {
		c.t.Errorf("%s: %v: %s", request.URL(), err, reply)
	}
	return err == nil
}

func (c *ourCluster) list(fleet string) []controlplane.GameServer {
	var list struct{ Items []controlplane.GameServer }
	c.send(c.request(http.MethodGet, "").Param("labelSelector", fleetLabel+"="+fleet), &list)
	return list.Items
}

// update edits the newest version of a server, as its sidecar does.
func (c *ourCluster) update(name string, edit func(*controlplane.GameServerStatus)) {
	for range 100 { // each but the last has met a conflict
		var gs controlplane.GameServer
		if !c.send(c.request(http.MethodGet, name), &gs) {
			return
		}
		edit(&gs.Status)
		if c.write(http.MethodPut, name, gs) {
			return
		}
	}
}

func (c *ourCluster) server(name string) gameServer {
	var gs controlplane.GameServer
	c.send(c.request(http.MethodGet, name), &gs)
	return fromResource(gs)
}

func (c *ourCluster) servers() (all []gameServer) {
	for _, gs := range append(c.list(arena), c.list(lobby)...) {
		all = append(all, fromResource(gs))
	}
	return all
}

func fromResource(gs controlplane.GameServer) gameServer {
	return gameServer{
		name: gs.Name, allocated: gs.Status.State == "Allocated", labels: gs.Labels,
		rooms: gs.Status.Counters[roomCounter].Count, tenants: gs.Status.Lists[tenantList].Values,
	}
}

func (c *ourCluster) end(name string, how ending) {
	states := map[ending]string{shutDown: "Shutdown", reused: "Ready", crashed: "Unhealthy"}
	c.update(name, func(status *controlplane.GameServerStatus) { status.State = states[how] })
}

func (c *ourCluster) leave(name, match string) {
	c.update(name, func(status *controlplane.GameServerStatus) {
		rooms := status.Counters[roomCounter]
		rooms.Count--
		status.Counters[roomCounter] = rooms
		tenants := status.Lists[tenantList]
		tenants.Values = without(tenants.Values, match)
		status.Lists[tenantList] = tenants
	})
}
