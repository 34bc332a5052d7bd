package redisstore_test

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/allocrouter/allocrouter/allocator/redisstore"
	"github.com/allocrouter/allocrouter/allocator/store"
	"github.com/allocrouter/allocrouter/allocator/store/storetest"
	"github.com/allocrouter/allocrouter/internal/devtools/valkeytest"
)

func TestEachBadURLGetsItsOwnAdvice(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context()) // so that a URL that is wrongly accepted dials nothing
	cancel()
	for raw, want := range map[string]string{
		`"redis://:s3cret@127.0.0.1:6379"`:              "quotes",
		`“redis://:s3cret@127.0.0.1:6379”`:              "quotes",
		"127.0.0.1:6379,password=s3cret,ssl=False":      "connection string",
		"127.0.0.1:6379":                                "must start with",
		"STORE=redis://:s3cret@host":                    "text before",
		"redis-cli -u redis://:s3cret@host":             "text before",
		"redis+sentinel://:s3cret@host/mymaster":        "master_set",
		"unix:///run/s3cret.sock":                       "Unix socket",
		"redis://:${REDIS_PASSWORD}@host":               "variable",
		"redis://:s3cret@$(REDIS_HOST):6379":            "variable",
		"redis://:s3cret@host\nredis://other":           "more than one line",
		"redis://:s3cret@host :6379":                    "space",
		"redis://:s3cret@host:port":                     "port",
		"redis://:s3cret@host:99999":                    "port",
		"redis://:s3cret@host:6379:6379":                "brackets",
		"redis://:s3cret@::1":                           "brackets",
		"redis://:s3cret@a:6379,b:6379":                 "addr parameters",
		"redis://:s3cret@host?addr=a:1,b:2":             "addr parameters",
		"redis://:s3cret@host?addr=a:port":              "port",
		"redis://:s3cret@<host>:6379":                   "host",
		"redis://:s3cret@host?db=1":                     "in the path",
		"redis://host?password=s3cret":                  "before the host",
		"redis://:s3cret@host?ssl=true":                 "rediss://",
		"redis://:s3cret@host?masterName=main":          "master_set",
		"redis://:s3cret@host?prefx=a":                  `did you mean "prefix"`,
		"redis://:s3cret@host?prefix=a;addr=b":          "with &",
		"redis://:s3cret@host?prefix=a?master_set=main": "with &",
	} {
		t.Run(raw, func(t *testing.T) {
			_, err := redisstore.Open(ctx, raw)
			wantError(t, err, "invalid URL")
			wantError(t, err, want)
			if strings.Contains(err.Error(), "percent-encode") {
				t.Errorf("the password is blamed: %v", err)
			}
		})
	}
}

func without(t *testing.T, raw string, names ...string) string {
	t.Helper()
	u, err := url.Parse(raw)
	if err != nil {
		t.Fatal(err)
	}
	u.RawQuery = strings.Join(slices.DeleteFunc(strings.Split(u.RawQuery, "&"), func(pair string) bool {
		name, _, _ := strings.Cut(pair, "=")
		return slices.Contains(names, name)
	}), "&")
	return u.String()
}

func TestErrorsSayWhoRefusedAndWhatToChange(t *testing.T) {
	t.Parallel()
	watched := valkeytest.StartSentinel(t, valkeytest.Options{Password: "s3cret+1"})
	secure := valkeytest.Start(t, valkeytest.Options{TLS: true})
	primary, sentinel := watched.Primary.Addr(), watched.Sentinels[0].Addr()
	const both = "?master_set=allocrouter&sentinel_password=sentinel%20s3cret+1"
	open(t, "redis://:s3cret+1@"+sentinel+both) // a + is itself in both places

	for raw, wants := range map[string][]string{
		without(t, watched.URL(), "sentinel_password"):                                {"the Sentinel at " + sentinel, "sentinel_password"},
		"redis://" + sentinel + both + "x":                                            {"the Sentinel at " + sentinel, "sentinel_password"},
		"redis://" + sentinel + both:                                                  {"the primary at " + primary, ":password@"},
		"redis://:s3cret@" + sentinel + both:                                          {"the primary at " + primary, "before the @"},
		"redis://" + sentinel + strings.Replace(both, "allocrouter", "other", 1):      {"the Sentinel at " + sentinel, `"allocrouter"`},
		"redis://:sentinel%20s3cret+1@" + sentinel:                                    {sentinel + " is a Sentinel", "master_set=allocrouter"},
		"redis://:s3cret+1@" + sentinel:                                               {"the server at " + sentinel, "master_set"},
		"redis://" + primary + "?master_set=main&sentinel_password=s3cret+1":          {primary + " is not a Sentinel", "master_set"},
		"redis://" + primary:                                                          {"the server at " + primary, ":password@"},
		"rediss://:s3cret+1@" + primary:                                               {"the server at " + primary, "write redis://"},
		"rediss://:s3cret+1@" + sentinel + both:                                       {"the Sentinel at " + sentinel, "write redis://"},
		"redis://" + secure.Addr():                                                    {"the server at " + secure.Addr(), "write rediss://"},
		without(t, secure.URL(), "cert_file", "key_file"):                             {"the server at " + secure.Addr(), "cert_file"},
		without(t, secure.URL(), "ca_file"):                                           {"the server at " + secure.Addr(), "ca_file"},
		secure.URL() + "&server_name=wrong.test":                                      {"the server at " + secure.Addr(), "server_name"},
		"redis://:s3cret+1@" + primary + "?addr=" + watched.Replica.Addr():            {"not a Cluster", "addr"},
		"redis://:s3cret@" + valkeytest.Start(t, valkeytest.Options{}).Addr() + "/99": {"the server at", "database"},
	} {
		_, err := redisstore.Open(t.Context(), raw)
		for _, want := range wants {
			if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "s3cret") {
				t.Errorf("%s:\n%v\nwant %q, and no password", raw, err, want)
			}
		}
		if errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("Open kept trying: %v", err)
		}
	}
}

// balancer sends each new connection to its present target, and leaves the open ones alone.
type balancer struct {
	net.Listener
	target atomic.Pointer[string]
	dials  atomic.Int32
}

func startBalancer(t *testing.T, target string) *balancer {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	b := &balancer{Listener: listener}
	b.target.Store(&target)
	var running sync.WaitGroup
	join := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		to.Close()
	}
	running.Go(func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			b.dials.Add(1)
			far, err := net.Dial("tcp", *b.target.Load())
			if err != nil {
				near.Close()
				continue
			}
			running.Go(func() { join(near, far) })
			running.Go(func() { join(far, near) })
		}
	})
	t.Cleanup(func() {
		listener.Close()
		running.Wait()
	})
	return b
}

func TestAConnectionToTheWrongNodeIsDialledAgain(t *testing.T) {
	t.Parallel()
	for name, demote := range map[string]func(valkeytest.Pair){
		"a planned failover": func(p valkeytest.Pair) {
			p.Primary.Do("FAILOVER")
			eventually(t, "the failover", func() bool { return p.Primary.Info("master_link_status") == "up" })
		},
		"a primary that has lost its replica": func(p valkeytest.Pair) {
			p.Primary.Do("CONFIG", "SET", "min-replicas-to-write", "1")
			p.Replica.Do("REPLICAOF", "NO", "ONE")
			eventually(t, "the replica to leave", func() bool { return p.Primary.Info("connected_slaves") == "0" })
		},
		"a replica that serves no stale data": func(p valkeytest.Pair) {
			p.Replica.Do("REPLICAOF", "NO", "ONE")
			p.Replica.Do("CONFIG", "SET", "repl-diskless-sync-delay", "600")
			p.Primary.Do("CONFIG", "SET", "replica-serve-stale-data", "no", "primaryuser", "nobody", "primaryauth", "wrong")
			follow(p.Primary, p.Replica)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			pair := valkeytest.Pair{Primary: valkeytest.Start(t, valkeytest.Options{}), Replica: valkeytest.Start(t, valkeytest.Options{})}
			follow(pair.Replica, pair.Primary)
			front := startBalancer(t, pair.Primary.Addr())
			opened, id := open(t, "redis://"+front.Addr().String()), storetest.NewID()
			swap(t, opened, id, "", storetest.Lasting("kept"))
			pair.Sync()

			demote(pair)
			began, before := time.Now(), front.dials.Load()
			for range 200 {
				if _, err := opened.Load(t.Context(), id); err == nil {
					t.Fatal("the wrong node answered")
				}
			}
			if dials := front.dials.Load() - before; float64(dials) > time.Since(began).Seconds()+2 {
				t.Errorf("%d dials in %v", dials, time.Since(began))
			}
			front.target.Store(new(pair.Replica.Addr()))
			want(t, "the record", string(loadWhenBack(t, opened, id).Value), "kept")
		})
	}
}

// Valkey runs a script that uses other keys, so the test reads what the scripts did.
func TestScriptsDeclareTheirKeys(t *testing.T) {
	t.Parallel()
	server := valkeytest.Start(t, valkeytest.Options{})
	monitor, err := net.Dial("tcp", server.Addr())
	if err != nil {
		t.Fatal(err)
	}
	defer monitor.Close()
	lines := bufio.NewScanner(monitor)
	if _, err := io.WriteString(monitor, "MONITOR\r\n"); err != nil || !lines.Scan() {
		t.Fatal("no monitor: ", err)
	}
	opened := open(t, server.URL())
	swap(t, opened, storetest.NewID(), "", store.Write{Value: []byte("lapses"), Lease: time.Millisecond, Expiry: time.Hour})
	eventually(t, "the lease to lapse", func() bool {
		health, err := opened.Check(t.Context(), 10)
		return err == nil && len(health.Lapsed) == 1
	})
	server.Do("ECHO", "the end")

	var declared []string
	used := 0
	quoted := regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)
	for lines.Scan() && !strings.Contains(lines.Text(), `"the end"`) {
		words := quoted.FindAllString(lines.Text(), -1)
		switch {
		case strings.HasPrefix(words[0], `"EVAL`):
			count, _ := strconv.Atoi(strings.Trim(words[2], `"`))
			declared = words[3 : 3+count]
		case strings.Contains(lines.Text(), " lua] ") && len(words) > 1 && strings.HasPrefix(words[1], `"allocrouter:`):
			used++
			if !slices.Contains(declared, words[1]) {
				t.Errorf("%s is not among the script's keys %s", lines.Text(), declared)
			}
		}
	}
	if used == 0 {
		t.Error("no script was seen to use a key")
	}
}
