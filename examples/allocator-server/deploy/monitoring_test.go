package deploy_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/internal/devtools/valkeytest"
	"github.com/allocrouter/allocrouter/internal/pki"
	"github.com/allocrouter/allocrouter/internal/render"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// router is a server with a folder of its own.
type router struct {
	*process
	caller
	dir, admin string
}

func startRouter(t *testing.T, storeURL string, clusters ...*allocatortest.Cluster) *router {
	s := newStudio(pki.Spec{Name: "studio"})
	ports := freePorts(t, 2)
	r := &router{dir: t.TempDir(), admin: fmt.Sprintf("127.0.0.1:%d", ports[1])}
	r.write(t, "tls/tls.crt", s.server.CertPEM)
	r.write(t, "tls/tls.key", s.server.KeyPEM)
	r.write(t, "client-ca/studio.crt", s.ca.CertPEM)
	for i, cluster := range clusters {
		r.setPolicy(t, cluster, int32(i), 100)
	}
	cmd := exec.Command(program(t, "allocator-server"), "--bind=127.0.0.1", "--http-port=-1", "--health-port=-1",
		fmt.Sprint("--grpc-port=", ports[0]), fmt.Sprint("--admin-port=", ports[1]),
		"--tls-dir=tls", "--client-ca-dir=client-ca", "--policies=policies", "--store="+storeURL)
	cmd.Dir = r.dir
	cmd.Env = []string{}
	r.process = start(t, cmd)
	r.until(t, "the start", func() bool { return strings.Contains(r.log(), `"msg":"ready"`) })
	r.caller = dial(t, fmt.Sprintf("127.0.0.1:%d", ports[0]), s.credentials(s.matchmaker))
	return r
}

func (r *router) write(t *testing.T, name string, parts ...[]byte) {
	write(t, filepath.Join(r.dir, name), parts...)
}

func (r *router) setPolicy(t *testing.T, cluster *allocatortest.Cluster, priority int32, weight int64) {
	r.write(t, "policies/"+cluster.Name()+".yaml", render.Policy(cluster.Policy(priority, weight)), render.Secret(cluster.Secret()))
}

// failAtOnce sends a burst of calls that must all fail with the text.
func (r *router) failAtOnce(t *testing.T, n int, text string, request *allocationpb.AllocationRequest, headers ...string) {
	errs := make(chan error)
	for range n {
		go func() {
			_, err := r.allocate(t.Context(), request, headers...)
			errs <- err
		}()
	}
	for range n {
		wantText(t, fmt.Sprint(<-errs), text)
	}
}

// outage is two replicas, two clusters and a store, under the eye of Prometheus.
type outage struct {
	*prometheus
	first, second *router
	eu, us        *allocatortest.Cluster
	store         *valkeytest.Server
}

func TestAlertsAndDashboardThroughAnOutage(t *testing.T) {
	t.Parallel()
	eu := allocatortest.New(t, "eu", allocatortest.WithServers(2000), allocatortest.WithDirect())
	o := &outage{eu: eu, us: newCluster(t, "us"), store: valkeytest.Start(t, valkeytest.Options{})}
	o.first = startRouter(t, o.store.URL(), o.eu, o.us)
	o.second = startRouter(t, o.store.URL(), o.eu, o.us)
	o.prometheus = startPrometheus(t, "allocrouter", alertsFile, o.first.admin, o.second.admin)

	o.serveQuietly()
	o.useUpAFleet()
	o.drainAndSwitchOff()
	o.loseTheLastCluster()
	o.askForAMistypedFleet()
	o.growAQueue()
	o.abandonARoom()
	o.misconfigure()
	o.loseTheStoreAndTheReplicas()

	if fired := o.history(`ALERTS{alertname="AllocrouterClusterDown", allocrouter_cluster="eu"}`); len(fired) > 0 {
		t.Errorf("the drained cluster was reported: %v", fired)
	}
	for _, rule := range parseRules(t, read(t, alertsFile)) {
		if len(o.history(fmt.Sprintf(`ALERTS{alertstate="firing", alertname=%q}`, rule.Alert))) == 0 {
			t.Errorf("%s never fired", rule.Alert)
		}
	}
	o.checkDashboard()
}

func (o *outage) serveQuietly() {
	o.await(`sum(up) == 2`)
	for calls := 1; calls <= 2; calls++ {
		o.first.wantCluster(o.t, "eu", forFleet("arena"))
		o.await(fmt.Sprint(`sum(allocrouter_calls_total) == `, calls))
	}
	// Until its first scrape, Prometheus takes the server for absent.
	// Two servers in as many seconds are a trend, over so short a history.
	if fired := o.history(`ALERTS{alertname!~"AllocrouterDown|AllocrouterFleetRunningOut"}`); len(fired) > 0 {
		o.t.Errorf("all is well, and there are alerts: %v", fired)
	}
}

func (o *outage) useUpAFleet() {
	for range 1900 {
		o.eu.AllocateAsOtherClient(&allocationpb.AllocationRequest{Namespace: "default"})
	}
	o.awaitAlert("AllocrouterFleetRunningOut", `allocrouter_fleet="arena"`)
}

func (o *outage) drainAndSwitchOff() {
	o.first.setPolicy(o.t, o.eu, 0, 0)
	o.second.setPolicy(o.t, o.eu, 0, 0)
	o.await(`sum(allocrouter_cluster_drained{allocrouter_cluster="eu"}) == 2`)
	o.eu.SetDown(true)
	o.await(`allocrouter_cluster_up{allocrouter_cluster="eu"} == 0`)
	o.first.wantCluster(o.t, "us", forFleet("arena"))
}

// loseTheLastCluster makes the first failures that the replica has ever counted, all between two scrapes.
func (o *outage) loseTheLastCluster() {
	o.us.SetDown(true)
	o.awaitAlert("AllocrouterClusterDown", `allocrouter_cluster="us"`, `namespace="routers"`)
	o.first.failAtOnce(o.t, 5, "Unavailable", forFleet("arena"))
	o.awaitAlert("AllocrouterCallsFailing", `allocrouter_result="unavailable"`)
	o.us.SetDown(false)
	o.await(`sum(allocrouter_cluster_up{allocrouter_cluster="us"}) == 2`)
	o.await(`absent(ALERTS{alertname="AllocrouterClusterDown"})`)
}

func (o *outage) askForAMistypedFleet() {
	o.first.failAtOnce(o.t, 3, "ResourceExhausted", forFleet("arnea"))
	o.first.failAtOnce(o.t, 10, "InvalidArgument", forFleet("arena"), wire.WaitHeader, "soon")
	o.awaitAlert("AllocrouterFleetOutOfServers", `allocrouter_fleet="arnea"`)
	o.awaitAlert("AllocrouterCallsRefused", `allocrouter_reason="invalid"`)
}

func (o *outage) growAQueue() {
	var waiters sync.WaitGroup
	for depth := 5; depth <= 15; depth += 5 {
		for range 5 {
			waiters.Go(func() { _, _ = o.first.allocate(o.t.Context(), forFleet("racing"), wire.WaitHeader, "5m") })
		}
		o.await(fmt.Sprint(`allocrouter_queue_depth == `, depth))
	}
	o.awaitAlert("AllocrouterQueueGrowing", `allocrouter_fleet="racing"`)
	o.us.AddServers(15, allocatortest.GameServer{Labels: map[string]string{"agones.dev/fleet": "racing"}})
	o.await(`absent(ALERTS{alertname="AllocrouterQueueGrowing"})`)
	waiters.Wait()
}

// abandonARoom leaves a call whose server may host other matches, and so is never marked.
func (o *outage) abandonARoom() {
	request := forFleet("arena")
	request.Counters = map[string]*allocationpb.CounterAction{"rooms": {Action: wrapperspb.String("Increment"), Amount: wrapperspb.Int64(1)}}
	before := len(o.us.Allocated())
	o.us.SetDelay(time.Hour)
	ctx, leave := context.WithCancel(o.t.Context())
	defer leave()
	go func() { _, _ = o.first.allocate(ctx, request) }()
	o.first.until(o.t, "the allocation", func() bool { return len(o.us.Allocated()) > before })
	o.us.SetDelay(0)
	leave()
	o.awaitAlert("AllocrouterOrphansUnmarked", `allocrouter_cluster="us"`)
}

func (o *outage) misconfigure() {
	soon := time.Now().Add(time.Hour)
	expiring := pki.MustIssue(nil, pki.Spec{Usage: pki.Server, Name: "old", Hosts: []string{"127.0.0.1"}, NotAfter: soon})
	o.second.write(o.t, "tls/tls.crt", expiring.CertPEM)
	o.second.write(o.t, "tls/tls.key", expiring.KeyPEM)
	o.first.write(o.t, "client-ca/old.crt", pki.MustIssue(nil, pki.Spec{Name: "old", NotAfter: soon}).CertPEM)
	o.first.write(o.t, "policies/broken.yaml", []byte("kind: [\n"))
	o.second.setPolicy(o.t, o.us, 1, 50)
	o.awaitAlert("AllocrouterCertificateExpiring", `allocrouter_role="own"`)
	o.awaitAlert("AllocrouterCertificateExpiring", `allocrouter_role="client-ca"`)
	o.awaitAlert("AllocrouterConfigProblem")
	o.awaitAlert("AllocrouterConfigDiffers")
}

func (o *outage) loseTheStoreAndTheReplicas() {
	o.store.Kill()
	o.awaitAlert("AllocrouterStoreDown")
	o.first.wantCluster(o.t, "us", forFleet("arena"), wire.KeyHeader, "match-1")
	o.first.kill()
	o.second.kill()
	o.awaitAlert("AllocrouterDown", `namespace="routers"`)
}

// checkDashboard expects each query to have had data, with the labels that its legend names.
func (o *outage) checkDashboard() {
	var dashboard struct {
		Panels []struct {
			Title   string
			Targets []struct{ Expr, LegendFormat string }
		}
	}
	must(o.t, json.Unmarshal([]byte(read(o.t, dashboardFile)), &dashboard))
	grafana := strings.NewReplacer("$job", "allocrouter", "$__rate_interval", "1m")
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			found := o.history(grafana.Replace(target.Expr))
			if len(found) == 0 {
				o.t.Errorf("%s: no data for %s", panel.Title, target.Expr)
				continue
			}
			legend := target.LegendFormat
			for label := range found[0].Metric {
				legend = strings.ReplaceAll(legend, "{{"+label+"}}", "")
			}
			if strings.Contains(legend, "{{") {
				o.t.Errorf("%s: the legend %q does not fit %v", panel.Title, target.LegendFormat, found[0].Metric)
			}
		}
	}
}

func TestAlertsOverTime(t *testing.T) {
	t.Parallel()
	need(t, "promtool", "Debian has it in prometheus")
	_, err := output(exec.Command("promtool", "test", "rules", "testdata/alerts_test.yaml"))
	must(t, err)
}

func TestEachAlertHasItsRunbook(t *testing.T) {
	runbooks := read(t, "../../../docs/runbooks.md")
	for _, rule := range append(parseRules(t, read(t, alertsFile)), parseRules(t, read(t, reaperAlertsFile))...) {
		wantText(t, rule.Annotations["runbook_url"], "/docs/runbooks.md#"+strings.ToLower(rule.Alert))
		if !strings.Contains(runbooks, "\n### "+rule.Alert+"\n") {
			t.Errorf("docs/runbooks.md has no section for %s", rule.Alert)
		}
	}
}
