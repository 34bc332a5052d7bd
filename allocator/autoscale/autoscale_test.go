package autoscale_test

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/allocator/autoscale"
	"github.com/allocrouter/allocrouter/policy"
)

// question is as Agones' controller sends it.
const question = `{"request": {"uid": "u-1", "name": "arena", "namespace": "default", "labels": {"mode": "duel"}, "annotations": {},
	"status": {"replicas": 9, "readyReplicas": 2, "reservedReplicas": 1, "allocatedReplicas": 4, "allocations": 12,
		"counters": {"rooms": {"allocatedCount": 7, "allocatedCapacity": 40, "count": 7, "capacity": 90}},
		"lists": {"players": {"allocatedCount": 0, "allocatedCapacity": 8, "count": 0, "capacity": 18}}}}, "response": null}`

func post(handler http.Handler, target, body string) *httptest.ResponseRecorder {
	recorder := httptest.NewRecorder()
	handler.ServeHTTP(recorder, httptest.NewRequest(http.MethodPost, target, strings.NewReader(body)))
	return recorder
}

func TestWhatIsRefused(t *testing.T) {
	inWorld(t, func(w *world) {
		w.cluster("a")
		w.startRouters()
		const good = "/autoscale/a?token=" + token
		for _, c := range []struct{ target, body, want string }{
			{good + "&max=400&buffer=20", question, `200 {"response":{"uid":"u-1","scale":true,"replicas":25}}`},
			{good + "&max=0", question, `200 {"response":{"uid":"u-1","scale":true,"replicas":0}}`},
			{"/autoscale/a?max=9", question, "401 the query's token"},
			{good + "0&max=9", question, "401"},
			{"/autoscale/b?max=9&token=" + token, question, `404 no policy leads to namespace "default" of a cluster named "b"`},
			{good + "&max=9", strings.Replace(question, "default", "other", 1), `404 no policy leads to namespace "other"`},
			{good, question, "400 the query's max must be"},
			{good + "&max=-1", question, "400 the query's max must be"},
			{good + "&max=2147483648", question, "400 the query's max must be"},
			{good + "&max=9&buffer=10%25", question, "400 the query's buffer must be"},
			{good + "&max=9&buffer=10", question, "400 the query's buffer is above"},
			{good + "&max=9&bufer=1", question, "400 the query may have only"},
			{good + "&max=9&max=10", question, "400 the query may have only"},
			{good + "&max=9&buffer=1;", question, "400 the query is malformed"},
			{good + "&max=9", "", "400 the body is no FleetAutoscaleReview"},
			{good + "&max=9", `{"request": {"name": "arena", "namespace": "default"}}`, "400 the body has no request.status"},
			{good + "&max=9", strings.Replace(question, `"arena"`, `""`, 1), "400 the cluster, request.namespace and request.name"},
			{good + "&max=9", strings.Replace(question, ": 40", ": -40", 1), "400 request.status has a negative number"},
			{good + "&max=9", question + strings.Repeat(" ", 1<<20), "413"},
		} {
			answer := post(w.handlers[0], c.target, c.body)
			if got := fmt.Sprint(answer.Code, " ", answer.Body); !strings.HasPrefix(got, c.want) || strings.Contains(got, token) {
				t.Errorf("%s: got %s, want %s", c.target, got, c.want)
			}
		}
		w.routers[0].Close()
		between(w, "the status after Close", post(w.handlers[0], good+"&max=9", question).Code, 503, 503)
	})
}

func TestEveryRouterGivesTheSameAnswer(t *testing.T) {
	inWorld(t, func(w *world) {
		w.cluster("a")
		w.startRouters()
		go w.play(arena(), evenly(31, 0), 10*time.Second)
		time.Sleep(2 * time.Second)
		for _, when := range []string{"while they wait", "while the servers are held"} {
			for _, handler := range w.handlers {
				answer := post(handler, "/autoscale/a?max=400&buffer=3&token="+token, question).Body.String()
				if !strings.Contains(answer, `"replicas":39`) {
					t.Errorf("%s: got %s, want 5 in use, 31 waiting and a buffer of 3", when, answer)
				}
			}
			time.Sleep(15 * time.Second)
		}
	})
}

func TestAStockClustersCapacityIsShownByEveryRouter(t *testing.T) {
	inWorld(t, func(w *world) {
		w.cluster("a")
		w.startRouters()
		post(w.handlers[0], "/autoscale/a?max=400&token="+token, question)
		time.Sleep(3 * time.Second)
		for _, router := range w.routers {
			const want = "[{a default default arena 2 4 map[rooms:53] map[players:12]}]"
			if got := fmt.Sprint(router.Status().Capacity); got != want {
				t.Errorf("got %s, want %s", got, want)
			}
		}
	})
}

func TestOneCallersEndlessSelectorsDoNotHideAnothers(t *testing.T) {
	inWorld(t, func(w *world) {
		cluster := w.cluster("a")
		tenant := w.policies[0]
		tenant.Namespace = "tenant"
		w.policies = append(w.policies, tenant)
		fleet := w.fleet(cluster, "buffer=0&max=400", spec{})
		for i := range 4200 {
			request := labelled("match", strconv.Itoa(i))
			request.Namespace = "tenant"
			go w.routers[0].Allocate(w.Context(), request, allocator.WaitForCapacity(7*time.Second)) //nolint:errcheck // they all fail
		}
		time.Sleep(time.Second)
		w.play(arena(), evenly(9, 0), 5*time.Second)
		between(w, "servers started", fleet.Stats().Started, 9, 9)
	})
}

// FuzzWebhook asks twice, so that what one question leaves behind meets another.
func FuzzWebhook(f *testing.F) {
	f.Add("max=400&buffer=5", question, question)
	f.Add("max=2147483647&buffer=2147483647", question, strings.ReplaceAll(question, ": 90", ": 9223372036854775807"))
	f.Add("max=3", strings.Replace(question, ": 9,", ": 0,", 1), strings.Replace(question, ": 12", ": 9223372036854775807", 1))
	f.Add("max=%zz", "null", `{"request": {"status": {"counters": {"": null}}}}`)
	cluster := allocatortest.New(f, "a", allocatortest.WithServers(0))
	router, err := allocator.New(f.Context(), policy.Static(cluster.Policy(1, 1)), allocatortest.Secrets(cluster),
		allocator.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		f.Fatal(err)
	}
	f.Cleanup(func() { router.Close() })
	handler, err := autoscale.New(router, token)
	if err != nil {
		f.Fatal(err)
	}
	for _, waiting := range []*request{{}, room()} {
		go router.Allocate(f.Context(), waiting, allocator.WaitForCapacity(time.Hour)) //nolint:errcheck // it ends with the test
	}
	f.Fuzz(func(t *testing.T, query, first, second string) {
		for _, body := range []string{first, second} {
			request := httptest.NewRequest(http.MethodPost, "/autoscale/a", strings.NewReader(body))
			request.URL.RawQuery = "token=" + token + "&" + query
			recorder := httptest.NewRecorder()
			handler.ServeHTTP(recorder, request)
			if recorder.Code != http.StatusOK {
				continue
			}
			var answer struct {
				Response struct {
					Scale    bool
					Replicas int32
				}
			}
			err := json.Unmarshal(recorder.Body.Bytes(), &answer)
			limits, _ := url.ParseQuery(query)
			most, _ := strconv.Atoi(limits.Get("max"))
			least, _ := strconv.Atoi(limits.Get("buffer"))
			if replicas := int(answer.Response.Replicas); err != nil || !answer.Response.Scale || replicas < least || replicas > most {
				t.Errorf("answered %s (%v)", recorder.Body, err)
			}
		}
	})
}
