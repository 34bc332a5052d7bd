package deploy_test

import (
	"encoding/json"
	"fmt"
	"net/url"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"
)

const (
	alertsFile       = "chart/files/alerts.yaml"
	reaperAlertsFile = "chart/files/reaper-alerts.yaml"
	dashboardFile    = "chart/files/dashboard.json"
)

type rule struct {
	Alert, Expr string
	Annotations map[string]string
}

func parseRules(t *testing.T, text string) []rule {
	var file struct{ Groups []struct{ Rules []rule } }
	must(t, yaml.Unmarshal([]byte(text), &file))
	return file.Groups[0].Rules
}

// prometheus runs our rules, but with a tenth of a second for each minute of "for". testdata/alerts_test.yaml checks the real times.
type prometheus struct {
	*process
	t       *testing.T
	url     string
	started time.Time
}

const prometheusConfig = `
global: {scrape_interval: 500ms, evaluation_interval: 250ms}
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: %s
    static_configs: [{targets: [%s], labels: {namespace: routers}}]
`

func startPrometheus(t *testing.T, job, rulesFile string, targets ...string) *prometheus {
	need(t, "prometheus", "Debian has it")
	dir := t.TempDir()
	rules := regexp.MustCompile(`for: (\d+)m`).ReplaceAllString(read(t, rulesFile), "for: ${1}00ms")
	write(t, filepath.Join(dir, "alerts.yaml"), []byte(rules))
	write(t, filepath.Join(dir, "config.yaml"), fmt.Appendf(nil, prometheusConfig, job, strings.Join(targets, ", ")))
	address := fmt.Sprintf("127.0.0.1:%d", freePorts(t, 1)[0])
	cmd := exec.Command("prometheus", "--config.file=config.yaml", "--storage.tsdb.path=data", "--web.listen-address="+address)
	cmd.Dir = dir
	p := &prometheus{process: start(t, cmd), t: t, url: "http://" + address, started: time.Now()}
	p.until(t, "Prometheus", func() bool { return answersOK(p.url + "/-/ready") })
	return p
}

type series struct{ Metric map[string]string }

// history returns the series that the query has had at any time.
func (p *prometheus) history(query string) []series {
	p.t.Helper()
	start := p.started.Format(time.RFC3339Nano)
	end := time.Now().Format(time.RFC3339Nano)
	return p.ask("query_range", url.Values{"query": {query}, "start": {start}, "end": {end}, "step": {"250ms"}})
}

// await waits until the query has a series.
func (p *prometheus) await(query string) {
	p.t.Helper()
	p.until(p.t, query, func() bool { return len(p.ask("query", url.Values{"query": {query}})) > 0 })
}

// awaitAlert waits until one with the name and the label matchers fires.
func (p *prometheus) awaitAlert(name string, matchers ...string) {
	p.t.Helper()
	p.await(fmt.Sprintf(`ALERTS{alertstate="firing", alertname=%q, %s}`, name, strings.Join(matchers, ", ")))
}

func (p *prometheus) ask(endpoint string, form url.Values) []series {
	p.t.Helper()
	reply, err := plainHTTP.PostForm(p.url+"/api/v1/"+endpoint, form)
	must(p.t, err)
	defer reply.Body.Close()
	var answer struct {
		Error string
		Data  struct{ Result []series }
	}
	must(p.t, json.NewDecoder(reply.Body).Decode(&answer))
	if answer.Error != "" {
		p.t.Fatalf("%s: %s", form.Get("query"), answer.Error)
	}
	return answer.Data.Result
}
