package main

import (
	"flag"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/internal/pki"
	"github.com/allocrouter/allocrouter/internal/render"
)

var screenshot = flag.String("screenshot", "", "save the status page as this PNG `file`, given by its full path")

// browse returns the page as a browser has built it.
func (s *site) browse(args ...string) string {
	args = append(args, "--headless", "--disable-gpu", "--disable-background-networking", "--no-proxy-server",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--user-data-dir=browser", "--enable-logging=stderr",
		"--no-sandbox", // containers have none, and the page is our own
		"--dump-dom", "http://"+s.addresses["admin-port"])
	return s.run(need(s.TB, "chromium", "apt install chromium"), args...)
}

func TestStatusPageInABrowser(t *testing.T) {
	need(t, "chromium", "apt install chromium")
	s := newSite(t)
	s.env = append(s.env, "POLICIES=policies")
	s.writePair("tls", pki.MustIssue(s.ca, pki.Spec{Usage: pki.Server, Hosts: []string{"127.0.0.1"}, NotAfter: time.Now().AddDate(0, 0, 9)}))
	add := func(name string, priority int32, weight int64, delay time.Duration) *allocatortest.Cluster {
		cluster := allocatortest.New(t, name, allocatortest.WithServers(200))
		cluster.SetDelay(delay)
		s.write("policies/"+name+".yaml", render.Policy(cluster.Policy(priority, weight)))
		s.write("policies/"+name+"-secret.yaml", render.Secret(cluster.Secret()))
		return cluster
	}
	add("eu-west", 1, 50, 4*time.Millisecond)
	add("eu-north", 1, 30, 12*time.Millisecond)
	add("eu-south", 1, 20, 0).SetDown(true)
	add("us-east", 2, 100, 0)
	add("us-west", 2, 0, 0)
	conn := s.start().dial()
	for range 200 {
		_, err := s.allocate(conn)
		s.must(err)
	}
	if *screenshot != "" {
		s.browse("--screenshot="+*screenshot, "--window-size=1180,580", "--hide-scrollbars")
	}

	const markup = `<img src=x onerror=alert(1)>`
	s.write("client-ca/"+markup+".crt", []byte("damaged"))
	s.until("the problem", func() bool { return strings.Contains(s.get("admin-port", "/status"), "not PEM") })
	dom := s.browse()
	if strings.Contains(dom, "<img") || strings.Contains(dom, "CONSOLE") || strings.Contains(dom, "ZgotmplZ") {
		t.Errorf("the page took in markup, or the browser complained:\n%s", dom)
	}
	text := strings.Join(strings.Fields(regexp.MustCompile(`<[^>]*>`).ReplaceAllString(dom, " ")), " ")
	for _, want := range []string{
		`1 down 1 drained 3 ready`, `own certificate: 9 days`, `&lt;img src=x onerror=alert\(1\)&gt;\.crt: not PEM`,
		`priority 1 eu-north \S+ ready [1-9]\d% · weight 30 asks for 30% \d+ of \d+ tried [\d.]+ ms 36\d days 36\d days`,
		`eu-south \S+ ejected down 0% · weight 20 asks for 20% .* Last error, .*connection refused`,
		`priority 2 us-east .* us-west \S+ drained`,
	} {
		if !regexp.MustCompile(want).MatchString(text) {
			t.Errorf("%s is not in:\n%s", want, text)
		}
	}
}
