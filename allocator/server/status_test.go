package server_test

import (
	"fmt"
	"html"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/allocrouter/allocrouter/allocator/server"
	"github.com/allocrouter/allocrouter/internal/pki"
	"github.com/allocrouter/allocrouter/internal/wire"
)

func (w *world) get(path string) string {
	reply := httptest.NewRecorder()
	w.server.StatusHandler().ServeHTTP(reply, httptest.NewRequest(http.MethodGet, path, nil))
	return reply.Body.String()
}

var tags = regexp.MustCompile(`<[^>]*>`)

// page returns the words of a page that was rendered to its end.
func (w *world) page(path string) string {
	w.Helper()
	source := w.get(path)
	_, body, _ := strings.Cut(source, "</style>")
	w.expect(body, "</html>")
	return html.UnescapeString(strings.Join(strings.Fields(tags.ReplaceAllString(body, "")), " "))
}

func TestThePageFindsACallByItsKey(t *testing.T) {
	inWorld(t, func(w *world) {
		const key = `<b>"4711"&`
		w.eu.SetFull(true)
		name, err := w.named("matchmaker").allocate("", wire.KeyHeader, key)
		w.must(err)
		query := "?key=" + url.QueryEscape(key)
		w.expect(w.page("/"+query), "allocated "+key, "client studio.crt/matchmaker", "Server "+name, "eu: no_capacity in", "· attempt ")
		w.expect(w.get("/calls"+query), `"server": "`+name)
		w.expect(w.page("/?key=other"), "remembers no call with that key")
		w.expect(w.page("/"), "No call has failed")
	})
}

func TestThePageExplainsAMistypedFleet(t *testing.T) {
	inWorld(t, func(w *world) {
		c := w.named("matchmaker")
		c.post(c.h2, nil)
		for range 5 {
			c.post(c.h2, strings.NewReader(`{"selectors":[{"matchLabels":{"agones.dev/fleet":"bleu"}}]}`))
		}
		_, _ = c.allocate("nowhere")
		replica, err := os.Hostname()
		w.must(err)
		page := w.page("/")
		w.expect(page,
			"3 ready", "Replica "+replica+" · version v1.2.3 · configuration "+w.router.Status().ConfigHash, "no store",
			"No server for agones.dev/fleet=bleu", "bleu namespace default 0 allocated · 5 no server eu: 0 allocated · 5 no server",
			"no_policy allocate at", `namespace "nowhere" has none`)
		if listed := strings.Count(page, "Asked for agones.dev/fleet=bleu"); listed != 3 {
			w.Errorf("the page lists %d of the 5 failures, want 3", listed)
		}
		if listed := strings.Count(w.get("/calls"), `"result"`); listed != 6 {
			w.Errorf("the JSON lists %d of the 6 failures", listed)
		}
	}, server.WithVersion("v1.2.3"))
}

func TestThePageCountsAWaitersAttempts(t *testing.T) {
	inWorld(t, func(w *world) {
		w.eu.SetFull(true)
		w.us.SetFull(true)
		_, _ = w.named("matchmaker").allocate("", wire.WaitHeader, "5s", wire.KeyHeader, "match-1")
		each := strings.Count(w.page("/?key=match-1"), "eu: no_capacity in")
		w.expect(w.page("/"), fmt.Sprintf("eu: no_capacity %d times", each))
	})
}

func TestThePagesSharesAreRecent(t *testing.T) {
	inWorld(t, func(w *world) {
		c := w.named("matchmaker")
		c.served()
		w.expect(w.page("/"), "100% · weight 1 asks for 100% 3 · 3 of 3 tried in all")
		w.expect(w.get("/"), `d="M19.5 100v-100"`)
		time.Sleep(time.Minute)
		w.expect(w.get("/"), `d="M15.5 100v-100"`)
		time.Sleep(5 * time.Minute)
		w.expect(w.page("/"), " 0% · weight 1 asks for 100% 0 · 3 of 3 tried in all")
	})
}

func TestThePageShowsWaitersAndAnExpiringClientCA(t *testing.T) {
	inWorld(t, func(w *world) {
		w.eu.SetFull(true)
		w.us.SetFull(true)
		c := w.named("matchmaker")
		for range 2 {
			go func() { _, _ = c.allocate("", wire.WaitHeader, "1m") }()
		}
		w.write("ca/partner.crt", pki.MustIssue(nil, pki.Spec{Name: "partner", NotAfter: time.Now().AddDate(0, 0, 9)}).CertPEM)
		time.Sleep(7 * time.Second)
		w.expect(w.page("/"), "2 waiting", "(no fleet named) namespace default 2 7 s", "The client CA partner.crt expires in 9 days.")
	})
}
