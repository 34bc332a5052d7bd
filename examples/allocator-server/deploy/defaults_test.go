package deploy_test

import (
	"fmt"
	"io"
	"net"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/internal/render"
	"github.com/allocrouter/allocrouter/mtls"
)

// startReplica runs a pod of the server as it is rendered, but for its ports and its shutdown delay.
func (r *release) startReplica() replica {
	ports := freePorts(r.t, 2)
	pod := r.pod("deployment/allocrouter", ".spec.template.spec")
	cmd := pod.command("--bind=127.0.0.1", "--admin-port=0", "--readiness-shutdown-duration=0s",
		fmt.Sprint("--grpc-port=", ports[0]), fmt.Sprint("--http-port=", ports[0]), fmt.Sprint("--health-port=", ports[1]))
	return replica{pod: pod, process: start(r.t, cmd), api: fmt.Sprint("127.0.0.1:", ports[0])}
}

func (r replica) awaitReady(t *testing.T) {
	t.Helper()
	r.until(t, "readiness", func() bool { return strings.Contains(r.log(), `"msg":"ready"`) })
}

// connect returns the matchmaker's client for a replica.
func (in *installation) connect(to replica, options ...allocator.Option) *allocator.Client {
	secret := mtls.Secret{Certificate: in.matchmaker.CertPEM, Key: in.matchmaker.KeyPEM, CA: in.ca.CertPEM}
	client, err := allocator.Dial(in.t.Context(), to.api, mtls.Static(secret), options...)
	must(in.t, err)
	in.t.Cleanup(func() { client.Close() })
	return client
}

// createClusters makes two that share the calls evenly, and the Secret with their policies.
func (in *installation) createClusters() (eu, us *allocatortest.Cluster) {
	eu = allocatortest.New(in.t, "eu", allocatortest.WithServers(2000), allocatortest.WithBatches(20*time.Millisecond))
	us = allocatortest.New(in.t, "us", allocatortest.WithServers(2000), allocatortest.WithBatches(20*time.Millisecond))
	in.plane.Apply(in.t, render.Files(in.namespace, "allocrouter-policies", map[string][]byte{
		"eu.yaml": append(render.Policy(eu.Policy(1, 100)), render.Secret(eu.Secret())...),
		"us.yaml": append(render.Policy(us.Policy(1, 100)), render.Secret(us.Secret())...),
	}))
	return eu, us
}

// guarantees is the chart as it comes, with each of its replicas running.
type guarantees struct {
	*installation
	eu, us   *allocatortest.Cluster
	replicas []replica
	clients  []*allocator.Client
}

func TestTheDefaultsKeepTheGuarantees(t *testing.T) {
	t.Parallel()
	g := &guarantees{installation: newInstallation(t)}
	g.eu, g.us = g.createClusters()
	must(t, g.install())

	g.startBeforeTheStore()
	g.checkTheStore()
	g.sendEachKeyToAllAtOnce(20)
	g.wantAllocated(20)
	g.findAndReleaseElsewhere()
	g.loseAReply()
	g.upgradeTheImage()
	g.killAReplicaInMidCall()
}

func (g *guarantees) startBeforeTheStore() {
	for range decodeField[int](g.release, "deployment/allocrouter", ".spec.replicas") {
		g.replicas = append(g.replicas, g.startReplica())
	}
	for _, r := range g.replicas {
		r.until(g.t, "the wait", func() bool { return strings.Contains(r.log(), "waiting for the store") })
	}
	g.startValkey()
	for _, r := range g.replicas {
		r.awaitReady(g.t)
		g.clients = append(g.clients, g.connect(r))
	}
}

func (g *guarantees) checkTheStore() {
	password := string(g.replicas[0].secret("allocrouter-valkey")["password"])
	conn, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", g.storePort()))
	must(g.t, err)
	defer conn.Close()
	fmt.Fprintf(conn, "KEYS *\r\nAUTH %s\r\nINFO memory\r\nQUIT\r\n", password)
	answers, err := io.ReadAll(conn)
	must(g.t, err)
	wantText(g.t, string(answers), "NOAUTH", "maxmemory_human:384.00M", "maxmemory_policy:noeviction")
	if strings.Contains(g.replicas[0].log(), password) {
		g.t.Error("the log has the password")
	}

	account := "--as=system:serviceaccount:" + g.namespace + ":allocrouter"
	_, err = g.plane.TryKubectl(nil, account, "get", "secret", "allocrouter-tls", "--namespace="+g.namespace)
	wantError(g.t, err, "Forbidden")
	for object, paths := range map[string][2]string{
		"deployment/allocrouter-valkey": {".spec.podSelector.matchLabels", ".spec.template.metadata.labels"},
		"deployment/allocrouter":        {".spec.ingress[*].from[*].podSelector.matchLabels", ".spec.template.metadata.labels"},
	} {
		if selected, labels := g.field("networkpolicy/allocrouter-valkey", paths[0]), g.field(object, paths[1]); selected != labels {
			g.t.Errorf("the NetworkPolicy has %s, and the pods of %s have %s", selected, object, labels)
		}
	}
}

func (g *guarantees) allocate(replica int, key string) (server string) {
	reply, err := g.clients[replica].Allocate(g.t.Context(), forFleet("arena"), allocator.IdempotencyKey(key))
	if err != nil {
		g.t.Errorf("%s through replica %d: %v", key, replica, err)
	}
	return reply.GetGameServerName()
}

func (g *guarantees) allocated() int { return len(g.eu.Allocated()) + len(g.us.Allocated()) }

func (g *guarantees) wantAllocated(want int) {
	g.t.Helper()
	if got := g.allocated(); got != want {
		g.t.Fatalf("%d servers are allocated, want %d", got, want)
	}
}

func (g *guarantees) sendEachKeyToAllAtOnce(keys int) {
	servers := make([][3]string, keys)
	var calls sync.WaitGroup
	for key := range servers {
		for replica := range g.clients {
			calls.Go(func() { servers[key][replica] = g.allocate(replica, fmt.Sprint("match-", key)) })
		}
	}
	calls.Wait()
	for key, got := range servers {
		if got[0] != got[1] || got[0] != got[2] {
			g.t.Errorf("match-%d got %v", key, got)
		}
	}
}

func (g *guarantees) findAndReleaseElsewhere() {
	first := g.allocate(0, "cancelled")
	found, err := g.clients[1].Find(g.t.Context(), "default", "cancelled")
	must(g.t, err)
	wantText(g.t, fmt.Sprint(found), first)

	must(g.t, g.clients[2].Release(g.t.Context(), allocator.ByKey("default", "cancelled")))
	for _, gs := range append(g.eu.Allocated(), g.us.Allocated()...) {
		if isMarked := gs.Labels["allocrouter/orphan"] == "true"; isMarked != (gs.Name == first) {
			g.t.Errorf("%s was released, and %s has the labels %v", first, gs.Name, gs.Labels)
		}
	}
	if g.allocate(0, "cancelled") == first {
		g.t.Error("the first replica still answers the key with the released server")
	}
}

func (g *guarantees) loseAReply() {
	before := g.allocated()
	g.eu.LoseReplies(1)
	g.us.LoseReplies(1)
	if first, again := g.allocate(0, "lost"), g.allocate(1, "lost"); first != again {
		g.t.Errorf("the key got %s and %s", first, again)
	}
	g.eu.LoseReplies(0)
	g.us.LoseReplies(0)
	g.wantAllocated(before + 1)
}

func (g *guarantees) upgradeTheImage() {
	state := func() string {
		return g.field("deployment/allocrouter-valkey", ".metadata.generation") + g.field("secret/allocrouter-valkey", ".data")
	}
	before := state()
	server := g.allocate(0, "running")
	must(g.t, g.install("image: {tag: v2}"))
	upgraded := g.startReplica()
	if state() != before {
		g.t.Error("the upgrade changed the store's pod or its password")
	}
	upgraded.awaitReady(g.t)
	found, err := g.connect(upgraded).Find(g.t.Context(), "default", "running")
	must(g.t, err)
	wantText(g.t, fmt.Sprint(found), server)
}

func (g *guarantees) killAReplicaInMidCall() {
	before := g.allocated()
	g.eu.SetDelay(time.Hour)
	g.us.SetDelay(time.Hour)
	go func() {
		_, _ = g.clients[0].Allocate(g.t.Context(), forFleet("arena"), allocator.IdempotencyKey("cut off"))
	}()
	g.replicas[0].until(g.t, "the allocation", func() bool { return g.allocated() > before })
	g.replicas[0].kill()
	g.eu.SetDelay(0)
	g.us.SetDelay(0)
	g.allocate(1, "cut off")
	g.wantAllocated(before + 1)
}

func TestPodsThatStartTogetherAgreeOnThePassword(t *testing.T) {
	t.Parallel()
	r := newRelease(t)
	must(t, r.install())
	pod := r.pod("deployment/allocrouter", ".spec.template.spec")
	cmd := pod.commandOf(pod.spec.InitContainers[0])
	var outputs [6]string
	var running sync.WaitGroup
	for i := range outputs {
		running.Go(func() {
			out, err := output(&exec.Cmd{Path: cmd.Path, Args: cmd.Args, Env: cmd.Env})
			outputs[i] = fmt.Sprint(out, err)
		})
	}
	running.Wait()
	all := strings.Join(outputs[:], "")
	if strings.Count(all, "wrote a password") != 1 || strings.Count(all, "has a password") != len(outputs)-1 {
		t.Errorf("they printed:\n%s", all)
	}
}

func TestAlertsForServersThatAreNotFreed(t *testing.T) {
	r := newRelease(t)
	r.createFleet(1)
	// Nothing proves that this mark is of the present match, so the reaper keeps the server.
	r.plane.Kubectl(t, "patch", "gameserver", "gs-00000", "--namespace="+r.games, "--type=merge", `--patch={
		"metadata": {"labels": {"allocrouter/attempt": "a", "allocrouter/orphan": "true"}}, "status": {"state": "Allocated"}}`)
	must(t, r.install("policies: {source: none}\nserver: {defaultNamespace: $GAMES}\nlocal: {mode: kubernetes, namespaces: [$GAMES]}"))
	reaper, metrics := r.startReaper()
	prometheus := startPrometheus(t, "allocrouter-reaper", reaperAlertsFile, metrics)
	prometheus.awaitAlert("AllocrouterServersNotFreed")
	prometheus.await(`absent(ALERTS{alertname="AllocrouterReaperDown"})`)
	reaper.kill()
	prometheus.awaitAlert("AllocrouterReaperDown")
}
