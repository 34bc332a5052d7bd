package orphans_test

import (
	"io"
	"net/http"
	"path"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

func TestReapDeletesOnlyOldMarkedServers(t *testing.T) {
	held := marked("held")
	held.finalizer = true
	young := marked("young")
	young.lastAllocated = time.Now().Format(time.RFC3339Nano)
	undated := marked("undated")
	undated.lastAllocated = "yesterday"
	ready := marked("ready")
	ready.state = "Ready"
	reserved := marked("reserved")
	reserved.state = "Reserved"
	cleared := gameServer{name: "cleared", labels: labels{"allocrouter/orphan": ""}}
	s := newScene(t, marked("old"), held, young, undated, ready, reserved, cleared, gameServer{name: "playing"})
	elsewhere := newScene(t, marked("elsewhere"))

	s.run("reap -n $NS --dry-run", 0, "old 60m would delete", "younger than 2m0s", "age is unknown", "eu: would delete 2 of 6 marked")
	s.run("reap -n $NS --min-age 2h", 0, "eu: deleted 0 of 6 marked")
	s.wantAlive("old", "held", "young", "undated", "ready", "reserved", "cleared", "playing")

	s.wantActions("", labels{"old": "deleted", "held": "deleted", "ready": "kept", "young": "kept", "undated": "kept", "reserved": "kept"})
	s.wantAlive("young", "undated", "ready", "reserved", "cleared", "playing")
	s.wantActions("--min-age 0", labels{"young": "deleted", "undated": "deleted", "ready": "kept", "reserved": "kept"})
	s.wantAlive("ready", "reserved", "cleared", "playing")

	elsewhere.wantAlive("elsewhere")
	s.run("reap", 0, elsewhere.namespace+" elsewhere 60m deleted")
	elsewhere.wantAlive()
}

func TestServerThatChangesBetweenListAndDeleteIsKept(t *testing.T) {
	held := marked("backfilled-held")
	held.finalizer = true
	s := newScene(t, marked("backfilled"), held, marked("replaced"), marked("ended"), marked("untouched"))
	s.addProxiedContext("racing", func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		switch name := path.Base(r.URL.Path); name {
		case "backfilled", "backfilled-held":
			s.kubectl("", "label", "--overwrite", "gameserver", name, "allocrouter/orphan=")
		case "replaced":
			s.kubectl("", "delete", "gameserver", name)
			s.create(gameServer{name: name})
		case "ended":
			s.kubectl("", "delete", "gameserver", name)
		}
		next.ServeHTTP(w, r)
	})
	s.wantActions("--context racing",
		labels{"backfilled": "kept", "backfilled-held": "kept", "replaced": "kept", "ended": "gone", "untouched": "deleted"})
	s.wantAlive("backfilled", "backfilled-held", "replaced")
}

func TestListShowsMarksAndDuplicates(t *testing.T) {
	attempt := func(name, id string) gameServer {
		return gameServer{name: name, labels: labels{"allocrouter/attempt": id}}
	}
	room := attempt("room", "later")
	room.labels["allocrouter/trail.a07"] = "overwritten"
	room.labels["allocrouter/trail.b11"] = "later"
	reused := attempt("reused", "single")
	reused.state = "Ready"
	s := newScene(t, marked("lost"), attempt("first", "twice"), attempt("second", "twice"),
		room, attempt("twin", "overwritten"), attempt("alone", "single"), reused)

	// One server a page.
	s.addProxiedContext("us", func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		query := r.URL.Query()
		query.Set("limit", "1")
		r.URL.RawQuery = query.Encode()
		next.ServeHTTP(w, r)
	})
	ns := s.namespace
	out := s.run("list -n $NS,$NS --all-contexts", 0, "eu "+ns+" lost Allocated 60m id-lost", "us: 1 marked",
		"us: the attempt twice is on "+ns+"/first and "+ns+"/second", "us: the attempt overwritten is on "+ns+"/room and "+ns+"/twin")
	if strings.Count(out, "the attempt") != 4 {
		t.Errorf("want two duplicates in each context:\n%s", out)
	}
	s.run("list -n $NS -o json", 0, `"marked": [ { "namespace": "`+ns+`", "name": "lost"`, `"duplicates": [ { "attempt": "overwritten"`)
	s.wantAlive("lost", "first", "second", "room", "twin", "alone", "reused")
}

func TestFailingContextStopsNoOther(t *testing.T) {
	s := newScene(t, marked("lost"))
	s.addContext("expired", s.plane.Config("expired"))
	s.addProxiedContext("bare", func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		r.URL.Path = strings.Replace(r.URL.Path, "agones.dev", "absent.dev", 1)
		next.ServeHTTP(w, r)
	})
	s.addProxiedContext("cut", func(http.ResponseWriter, *http.Request, http.Handler) { panic(http.ErrAbortHandler) })
	failures := []string{"expired: failed: the API server does not accept", "does not run Agones", "typo: failed:"}

	s.run("list -n $NS --context bare,expired,eu --context typo", 1, append(failures, "eu: 1 marked")...)
	s.run("reap -n $NS --context bare,cut,expired,eu,typo --timeout 5s", 1, append(failures, "cut: failed:", "eu: deleted 1 of 1")...)
	s.wantAlive()
}

func TestContextThatStopsAnsweringIsGivenUp(t *testing.T) {
	s := newScene(t, marked("a"), marked("b"))
	var deletions atomic.Int32
	s.addProxiedContext("silent", func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Method != http.MethodDelete {
			next.ServeHTTP(w, r)
			return
		}
		deletions.Add(1)
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
	})
	s.run("reap -n $NS --context silent --timeout 3s", 1, "a 60m failed", "silent: failed: cannot delete")
	if deletions.Load() != 1 {
		t.Errorf("it waited for %d deletions", deletions.Load())
	}
}

func TestUnderOurRBAC(t *testing.T) {
	forbidden := newScene(t, marked("lost"))
	s := newScene(t)
	s.namespace = "default"
	s.create(marked("lost"))
	s.plane.Kubectl(t, "apply", "--warnings-as-errors", "-k", s.plane.Deploy+"/reaper")
	s.addContext("eu", s.plane.Config(s.plane.ServiceAccountToken(t, "allocrouter-reaper")))

	s.run("list", 1, "grant list on gameservers.agones.dev with a ClusterRole, or give --namespace")
	s.run("list -n default,"+forbidden.namespace, 1, "default lost", `grant list on gameservers.agones.dev in namespace "games-`)

	const podArgs = "--output=jsonpath={.spec.template.spec.containers[0].args[*]}"
	args := s.plane.Kubectl(t, "get", "deployment", "--namespace=allocrouter", "allocrouter-reaper", podArgs)
	s.boot("returned").allocateByRouter("a").ready()
	s.watch(strings.TrimPrefix(args, "orphans ")).await("lost: deleted", "returned: cleared")
	s.wantAlive("returned")

	forbidden.kubectl("", "create", "role", "reader", "--verb=list", "--resource=gameservers.agones.dev")
	forbidden.kubectl("", "create", "rolebinding", "reader", "--role=reader", "--serviceaccount=allocrouter:allocrouter-reaper")
	forbidden.wantAlive("lost")
	s.run("reap --watch -n "+forbidden.namespace, 1, "grant watch on gameservers.agones.dev")
	s.run("reap --dry-run -n "+forbidden.namespace, 1, "lost 60m failed", "grant delete on gameservers.agones.dev")
}

func TestBadCommandLines(t *testing.T) {
	t.Setenv("KUBECONFIG", filepath.Join(t.TempDir(), "none"))
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	for line, want := range map[string]string{
		"rep":                             `unknown command "rep"`,
		"reap":                            "found no cluster",
		"reap --context eu":               "has no contexts",
		"reap --kubeconfig none.yaml":     "none.yaml",
		"reap --kubeconfig=":              "--kubeconfig is empty",
		"reap --namespace=":               "--namespace has an empty name",
		"reap --namespace=a,":             "--namespace has an empty name",
		"reap --context=":                 "--context has an empty name",
		"reap --context a --all-contexts": "not both",
		"reap --min-age -1s":              "--min-age",
		"list --timeout 0":                "--timeout",
	} {
		run(t, line, 2, want)
	}
}
