package controlplane

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/allocrouter/allocrouter/internal/restconfig"
)

// gameServerDefinition stands in for Agones'. Like that, it has no status subresource, and refuses impossible counters and lists.
const gameServerDefinition = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: gameservers.agones.dev}
spec:
  scope: Namespaced
  group: agones.dev
  names: {plural: gameservers, kind: GameServer}
  versions:
    - name: v1
      storage: true
      served: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: {type: object, x-kubernetes-preserve-unknown-fields: true}
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                counters:
                  type: object
                  additionalProperties:
                    type: object
                    properties: {count: {type: integer, minimum: 0}, capacity: {type: integer, minimum: 0}}
                lists:
                  type: object
                  additionalProperties:
                    type: object
                    properties:
                      capacity: {type: integer, minimum: 0, maximum: 1000}
                      values: {type: array, items: {type: string}, x-kubernetes-list-type: set, default: []}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: fleets.agones.dev}
spec:
  scope: Namespaced
  group: agones.dev
  names: {plural: fleets, kind: Fleet}
  versions:
    - {name: v1, storage: true, served: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
`

var installGameServers sync.Once

// InstallGameServers installs definitions of the GameServer and Fleet resources, and waits until they are served.
func (c *Cluster) InstallGameServers(t testing.TB) {
	t.Helper()
	installGameServers.Do(func() {
		c.Apply(t, []byte(gameServerDefinition))
		for _, resource := range []string{"gameservers", "fleets"} {
			if err := c.Await("/apis/agones.dev/v1/"+resource, http.StatusOK); err != nil {
				t.Fatal(err)
			}
		}
	})
}

// GameServer is the resource. It shares no types with the allocator that it tests.
type GameServer struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`

	Spec   json.RawMessage  `json:"spec"`
	Status GameServerStatus `json:"status"`
}

// GameServerStatus is a GameServer's status.
type GameServerStatus struct {
	State     string             `json:"state"`
	NodeName  string             `json:"nodeName"`
	Address   string             `json:"address"`
	Addresses []Address          `json:"addresses,omitempty"`
	Ports     []Port             `json:"ports,omitempty"`
	Counters  map[string]Counter `json:"counters,omitempty"`
	Lists     map[string]List    `json:"lists,omitempty"`
	// Eviction stands for the fields that an allocator has no use for, and must keep.
	Eviction map[string]string `json:"eviction,omitempty"`
}

// Address is one of a GameServer's addresses.
type Address struct {
	Type    string `json:"type"`
	Address string `json:"address"`
}

// Port is one of a GameServer's ports.
type Port struct {
	Name string `json:"name"`
	Port int    `json:"port"`
}

// Counter is one of a GameServer's counters.
type Counter struct {
	Count    int64 `json:"count"`
	Capacity int64 `json:"capacity"`
}

// List is one of a GameServer's lists.
type List struct {
	Values   []string `json:"values,omitempty"`
	Capacity int64    `json:"capacity"`
}

// NewGameServer returns a Ready server of the fleet arena on node-1, with 10 rooms and a list of 10 players.
func NewGameServer(name string) GameServer {
	return GameServer{
		TypeMeta:   metav1.TypeMeta{APIVersion: "agones.dev/v1", Kind: "GameServer"},
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"agones.dev/fleet": "arena"}},
		Spec:       json.RawMessage(`{"template":{"spec":{"containers":[{"image":"unused","name":"game"}]}}}`),
		Status: GameServerStatus{
			State: "Ready", NodeName: "node-1", Address: "127.0.0.1",
			Addresses: []Address{{Type: "InternalIP", Address: "127.0.0.1"}},
			Ports:     []Port{{Name: "default", Port: 7001}},
			Counters:  map[string]Counter{"rooms": {Capacity: 10}},
			Lists:     map[string]List{"players": {Capacity: 10}},
			Eviction:  map[string]string{"safe": "Never"},
		},
	}
}

// NewFleet returns n of [NewGameServer], named prefix-00000 and onwards, 25 to a node.
func NewFleet(prefix string, n int) []GameServer {
	servers := make([]GameServer, n)
	for i := range servers {
		servers[i] = NewGameServer(fmt.Sprintf("%s-%05d", prefix, i))
		servers[i].Status.NodeName = fmt.Sprintf("%s-node-%d", prefix, i/25)
	}
	return servers
}

// GameServers reads and writes the servers of one namespace, in any cluster. Its
// methods fail the test on an error, and so are for the test's own goroutine, but for TryPatch.
type GameServers struct {
	Namespace string

	t   testing.TB
	api *rest.RESTClient
}

// GameServers returns an administrator's client for the servers of a new namespace.
func (c *Cluster) GameServers(t testing.TB) *GameServers {
	t.Helper()
	c.InstallGameServers(t)
	g := NewGameServers(t, c.Config(c.AdminToken), "games-"+strings.ToLower(rand.Text()[:8]))
	namespace := fmt.Appendf(nil, `{"metadata": {"name": %q}}`, g.Namespace)
	g.must(g.api.Post().AbsPath("api/v1/namespaces").Body(namespace).Do(context.Background()).Error())
	return g
}

// NewGameServers returns a client that lasts as long as the test.
func NewGameServers(t testing.TB, config *rest.Config, namespace string) *GameServers {
	t.Helper()
	config, dialer := restconfig.WithOwnConnections(dynamic.ConfigFor(config))
	t.Cleanup(dialer.CloseAll)
	config.QPS = -1
	config.UserAgent = "test" // and so its field manager, which must not be the allocator's
	api, err := rest.UnversionedRESTClientFor(config)
	if err != nil {
		t.Fatal(err)
	}
	return &GameServers{Namespace: namespace, t: t, api: api}
}

func (g *GameServers) request(method string, name ...string) *rest.Request {
	return g.api.Verb(method).AbsPath("apis/agones.dev/v1/namespaces", g.Namespace, "gameservers").Suffix(name...).Timeout(Timeout)
}

func (g *GameServers) must(err error) {
	g.t.Helper()
	if err != nil {
		g.t.Fatal(err)
	}
}

// Create creates the servers, several at a time.
func (g *GameServers) Create(servers ...GameServer) {
	g.t.Helper()
	var group errgroup.Group
	group.SetLimit(16)
	for _, gs := range servers {
		group.Go(func() error {
			body, err := json.Marshal(gs)
			return cmp.Or(err, g.request(http.MethodPost).Body(body).Do(context.Background()).Error())
		})
	}
	g.must(group.Wait())
}

// Get returns a server as it is stored.
func (g *GameServers) Get(name string) (gs GameServer) {
	g.t.Helper()
	body, err := g.request(http.MethodGet, name).DoRaw(context.Background())
	g.must(err)
	g.must(json.Unmarshal(body, &gs))
	return gs
}

// List returns the servers, in order of name.
func (g *GameServers) List() []GameServer {
	g.t.Helper()
	body, err := g.request(http.MethodGet).DoRaw(context.Background())
	g.must(err)
	var list struct{ Items []GameServer }
	g.must(json.Unmarshal(body, &list))
	return list.Items
}

// TryPatch applies a merge patch.
func (g *GameServers) TryPatch(name, patch string) error {
	return g.request(http.MethodPatch, name).SetHeader("Content-Type", string(types.MergePatchType)).
		Body([]byte(patch)).Do(context.Background()).Error()
}

// Patch applies a merge patch.
func (g *GameServers) Patch(name, patch string) {
	g.t.Helper()
	g.must(g.TryPatch(name, patch))
}

// Delete deletes a server.
func (g *GameServers) Delete(name string) {
	g.t.Helper()
	g.must(g.request(http.MethodDelete, name).Do(context.Background()).Error())
}

// DeleteAll deletes the namespace's servers.
func (g *GameServers) DeleteAll() {
	g.t.Helper()
	g.must(g.request(http.MethodDelete).Do(context.Background()).Error())
}

// WithLabels returns the server with more labels.
func (gs GameServer) WithLabels(labels map[string]string) GameServer {
	gs.Labels = maps.Clone(gs.Labels)
	maps.Copy(gs.Labels, labels)
	return gs
}
