package main

import (
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/internal/devtools/valkeytest"
	"github.com/allocrouter/allocrouter/internal/pki"
	"github.com/allocrouter/allocrouter/internal/render"
	"github.com/allocrouter/allocrouter/internal/wire"
)

var screenshots = flag.String("screenshots", "", "save pictures of the status page in this `folder`, given by its full path")

// phoneFrame shows two pages at a phone's width, to which a headless window cannot shrink, and counts what is cut off.
const phoneFrame = `<!doctype html><style>iframe { width: 390px; height: 3000px; border: 0 }</style>
<iframe src="/"></iframe> <iframe src="/?key=match-4711"></iframe>
<script>
onload = () => {
  const all = [...document.querySelectorAll("iframe")].flatMap(frame => [...frame.contentDocument.querySelectorAll("body *")]);
  const isClipped = e => e.getBoundingClientRect().right > 390 || e.clientWidth > 0 && e.scrollWidth > e.clientWidth + 1;
  document.title = all.filter(isClipped).length + " clipped of " + all.length;
};
</script>`

// browse returns a page as a browser has built it.
func (s *site) browse(address string, args ...string) string {
	args = append(args, "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--no-proxy-server", "--hide-scrollbars",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--user-data-dir=browser", "--enable-logging=stderr",
		"--no-sandbox", // containers have none, and the page is our own
		"--dump-dom", address)
	return s.run(need(s.TB, "chromium", "apt install chromium"), args...)
}

func (s *site) photograph(address, name, size string) {
	if *screenshots != "" {
		s.browse(address, "--screenshot="+filepath.Join(*screenshots, name), "--window-size="+size)
	}
}

// servePhoneFrame returns the URL of phoneFrame. It has the origin of its pages, so that it can measure them.
func (s *site) servePhoneFrame() string {
	mux := http.NewServeMux()
	mux.HandleFunc("/phone", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, phoneFrame) })
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: s.addresses["admin-port"]})
	proxy.Transport = &http.Transport{DisableKeepAlives: true}
	mux.Handle("/", proxy)
	frame := httptest.NewServer(mux)
	s.Cleanup(frame.Close)
	return frame.URL + "/phone"
}

func (s *site) allocateFrom(conn *grpc.ClientConn, fleet, key string, headers ...string) error {
	ctx := metadata.AppendToOutgoingContext(s.Context(), append(headers, wire.KeyHeader, key)...)
	selectors := []*allocationpb.GameServerSelector{{MatchLabels: map[string]string{"agones.dev/fleet": fleet}}}
	_, err := allocationpb.NewAllocationServiceClient(conn).Allocate(ctx, &allocationpb.AllocationRequest{GameServerSelectors: selectors})
	return err
}

// newBusySite has five clusters: one is down, one is drained, and one has run out of the fleet "racing".
func newBusySite(t *testing.T, store *valkeytest.Server) (*site, *grpc.ClientConn) {
	s := newSite(t)
	s.env = append(s.env, "POLICIES=policies", "STORE="+store.URL())
	s.writePair("tls", pki.MustIssue(s.ca, pki.Spec{Usage: pki.Server, Hosts: []string{"127.0.0.1"}, NotAfter: time.Now().AddDate(0, 0, 9)}))
	add := func(name string, priority int32, weight int64, racing int) *allocatortest.Cluster {
		var options []allocatortest.Option
		if name == "eu-north" {
			options = append(options, allocatortest.WithDirect())
		}
		cluster := allocatortest.New(t, name, options...)
		cluster.AddServers(200, allocatortest.GameServer{Labels: map[string]string{"agones.dev/fleet": "arena"}})
		cluster.AddServers(racing, allocatortest.GameServer{Labels: map[string]string{"agones.dev/fleet": "racing"}})
		p := cluster.Policy(priority, weight)
		if name == "us-east" {
			p.Steering.MaxShare = 0.25
		}
		s.write("policies/"+name+".yaml", render.Policy(p))
		s.write("policies/"+name+"-secret.yaml", render.Secret(cluster.Secret()))
		return cluster
	}
	add("eu-west", 1, 50, 0).SetDelay(4 * time.Millisecond)
	add("eu-north", 1, 30, 200).SetDelay(12 * time.Millisecond)
	add("eu-south", 1, 20, 0).SetDown(true)
	add("us-east", 2, 100, 0)
	add("us-west", 2, 0, 0)
	conn := s.start().dial()
	for i := range 150 {
		s.must(s.allocateFrom(conn, "arena", fmt.Sprint("match-", i)))
	}
	for i := range 5 {
		s.must(s.allocateFrom(conn, "racing", fmt.Sprint("match-", 4711+i), wire.PreferHeader, "eu-south,eu-west"))
	}
	_ = s.allocateFrom(conn, "arnea", "match-4720")
	return s, conn
}

func TestStatusPageInABrowser(t *testing.T) {
	need(t, "chromium", "apt install chromium")
	store := valkeytest.Start(t, valkeytest.Options{})
	s, conn := newBusySite(t, store)
	page, phone := "http://"+s.addresses["admin-port"], s.servePhoneFrame()
	s.expect(s.get("admin-port", "/"), `<span class="ready">answers`)
	s.until("the capacity", func() bool { return strings.Contains(s.get("admin-port", "/status"), `"ready": 195`) })
	s.photograph(page, "status.png", "1180,1360")

	const markup = `<img src=x onerror=alert(1)>`
	store.Kill()
	_ = s.allocateFrom(conn, markup, markup+strings.Repeat("x", 200))
	s.write("client-ca/"+markup+".crt", []byte("damaged"))
	s.until("the problem", func() bool { return strings.Contains(s.get("admin-port", "/status"), "not PEM") })
	dom := s.browse(page)
	if strings.Contains(dom, "<img") || strings.Contains(dom, "CONSOLE") || strings.Contains(dom, "ZgotmplZ") {
		t.Errorf("the page took in markup, or the browser complained:\n%s", dom)
	}
	text := strings.Join(strings.Fields(regexp.MustCompile(`<[^>]*>`).ReplaceAllString(dom, " ")), " ")
	for _, want := range []string{
		`1 down 1 drained`, `version ` + testVersion, `own certificate: 9 days`, `The store has been away for`,
		`&lt;img src=x onerror=alert\(1\)&gt;\.crt: not PEM`, `&lt;img src=x onerror=alert\(1\)&gt;xxx`,
		`priority 1 eu-north \S+ ready [1-9]\d% · weight 30 asks for 30% \d+ · \d+ of \d+ tried in all [\d.]+ m?s ours 36\d days theirs 36\d`,
		`eu-south \S+ ejected down 0% · weight 20 asks for 20% .* Last error, .*connection refused`,
		`priority 2 us-east \S+ \w+ max-share 25% .* us-west \S+ drained`,
		`racing namespace default 5 allocated eu-north : 5 allocated`, `unavailable match-4720`,
		`Capacity .* racing namespace default eu-north 195 5 2000 in the counter rooms 2000 in the list players`,
	} {
		if !regexp.MustCompile(want).MatchString(text) {
			t.Errorf("%s is not in:\n%s", want, text)
		}
	}

	store.Restart()
	s.until("the emptied store", func() bool { return strings.Contains(s.get("admin-port", "/"), "The store was found emptied") })

	s.photograph(phone, "phone.png", "820,3000")
	if dom := s.browse(phone, "--window-size=820,3000"); !regexp.MustCompile(`<title>0 clipped of \d{3}`).MatchString(dom) {
		t.Errorf("the page does not fit a phone:\n%s", dom)
	}
}
