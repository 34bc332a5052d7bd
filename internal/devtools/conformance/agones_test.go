package conformance_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"google.golang.org/grpc/codes"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/devtools/controlplane"
)

const (
	endpointVariable     = "ALLOCROUTER_AGONES_ENDPOINT"
	secretVariable       = "ALLOCROUTER_AGONES_SECRET"
	namespaceVariable    = "ALLOCROUTER_AGONES_NAMESPACE"
	kubeconfigVariable   = "ALLOCROUTER_AGONES_KUBECONFIG"
	noServerCodeVariable = "ALLOCROUTER_AGONES_NO_SERVER_CODE"

	sentinelLabel = "conformance/sentinel"
)

func hasAgones() bool { return os.Getenv(endpointVariable) != "" }

// agones points s at the real allocator that the environment describes.
func agones(s *scene) {
	s.endpoint = s.variable(endpointVariable)
	s.namespace = s.variable(namespaceVariable)
	for file, content := range map[string]*[]byte{"tls.crt": &s.secret.Certificate, "tls.key": &s.secret.Key, "ca.crt": &s.secret.CA} {
		var err error
		*content, err = os.ReadFile(filepath.Join(s.variable(secretVariable), file))
		s.must(err)
	}
	s.noServerCode = codes.ResourceExhausted
	if name := os.Getenv(noServerCodeVariable); name != "" {
		s.must(s.noServerCode.UnmarshalJSON([]byte(strconv.Quote(name))))
	}
	s.create = s.createGameServers
	s.servers = s.getGameServers

	listExisting.Do(func() { existing = s.kubectl(nil, "get", "gameservers", "--output=name") })
	if len(existing) > 0 {
		s.Fatalf("some tests take any server in the namespace %q, so it must start with none, but it has:\n%s", s.namespace, existing)
	}
}

var (
	listExisting sync.Once
	existing     = []byte("(kubectl could not list them)")
)

func (s *scene) variable(name string) string {
	value := os.Getenv(name)
	if value == "" {
		s.Fatalf("%s is set, so %s must be too: see docs/testing.md", endpointVariable, name)
	}
	return value
}

func (s *scene) kubectl(input []byte, args ...string) []byte {
	s.Helper()
	flags := []string{"--kubeconfig", s.variable(kubeconfigVariable), "--namespace", s.namespace, "--request-timeout=1m"}
	cmd := exec.Command("kubectl", append(args, flags...)...)
	var stderr bytes.Buffer
	cmd.Stdin = bytes.NewReader(input)
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		s.Fatalf("kubectl %s: %v\n%s", strings.Join(args, " "), err, &stderr)
	}
	return output
}

// createGameServers returns when the allocator can see the servers. It learns
// of changes in order, so that is when it hands out a sentinel made last.
func (s *scene) createGameServers(servers []gameServer) {
	sentinel := labels{sentinelLabel: s.id}
	var manifests []byte
	for i, gs := range slices.Concat(servers, []gameServer{{Labels: sentinel}}) {
		manifest, err := json.Marshal(resourceOf(fmt.Sprintf("conformance-%s-%03d", s.id, i), gs))
		s.must(err)
		manifests = append(manifests, manifest...)
	}
	s.Cleanup(func() { s.kubectl(manifests, "delete", "--filename=-", "--ignore-not-found", "--wait=false") })
	s.kubectl(manifests, "create", "--filename=-", "--validate=false")
	// The allocator notices a server when it changes, not when it is created.
	s.kubectl(manifests, "annotate", "--filename=-", "conformance/created=true")
	s.awaitSentinel(sentinel)
}

func (s *scene) awaitSentinel(sentinel labels) {
	req := &allocationpb.AllocationRequest{
		Namespace:           s.namespace,
		GameServerSelectors: []*allocationpb.GameServerSelector{{MatchLabels: sentinel}},
	}
	for {
		// No pause is needed: each answer waits for Agones' next batch, or for our watch.
		reply, err := s.send(req)
		if !s.isNoServer(reply, err) {
			s.must(err)
			return
		}
	}
}

func (s *scene) getGameServers() (servers []gameServer) {
	var list struct{ Items []controlplane.GameServer }
	s.must(json.Unmarshal(s.kubectl(nil, "get", "gameservers", "--output=json", "--selector", sceneLabel+"="+s.id), &list))
	for _, item := range list.Items {
		servers = append(servers, serverOf(item))
	}
	return servers
}
