package redisstore_test

import (
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/allocrouter/allocrouter/allocator/store"
	"github.com/allocrouter/allocrouter/allocator/store/storetest"
	"github.com/allocrouter/allocrouter/internal/devtools/valkeytest"
)

// permissions is the rule that docs/store.md gives.
const permissions = "~allocrouter:* +eval +evalsha +get +set +del +exists +pttl +pexpire " +
	"+zadd +zrem +zrangebyscore +time +info +ping +select +role +cluster|slots +cluster|shards +asking"

// addUser returns the URL of a user with that rule.
func addUser(server *valkeytest.Server, rule string) string {
	server.Do(strings.Fields("ACL SETUSER router reset on >s3cret " + rule)...)
	return "redis://router:s3cret@" + server.Addr()
}

func TestContract(t *testing.T) {
	t.Parallel()
	server := valkeytest.Start(t, valkeytest.Options{})
	storetest.Contract(t, open(t, server.URL()))
}

func TestDocumentedPermissionsAreEnough(t *testing.T) {
	t.Parallel()
	server := valkeytest.Start(t, valkeytest.Options{Password: password})
	storetest.Contract(t, open(t, addUser(server, permissions)+"/2"))
}

func TestWithoutInfoNothingIsIntact(t *testing.T) {
	t.Parallel()
	server := valkeytest.Start(t, valkeytest.Options{})
	backend := open(t, addUser(server, permissions+" -info"))
	if !strings.Contains(backend.String(), "INFO is forbidden") {
		t.Errorf("String() = %q", backend)
	}
	id := storetest.NewID()
	first := swap(t, backend, id, "", storetest.Lasting("first"))
	second := swap(t, backend, id, first.Version, storetest.Lasting("second"))
	if second.Intact || loadWhenBack(t, backend, id).Intact || second.Version == first.Version {
		t.Errorf("records = %+v, %+v; want two versions that are not Intact", first, second)
	}

	if _, err := backend.Check(t.Context(), 0); err != nil || loadWhenBack(t, backend, id).WholeFor != 0 {
		t.Errorf("the store claims to be whole, or Check failed: %v", err)
	}

	server.Do("ACL", "SETUSER", "router", "+info")
	old := loadWhenBack(t, backend, id)
	third := swap(t, backend, id, old.Version, storetest.Lasting("third"))
	if old.Intact || !third.Intact || strings.Contains(backend.String(), "INFO") {
		t.Errorf("with INFO allowed: records = %+v, %+v; String() = %q", old, third, backend)
	}
}

func TestFullStoreFailsWritesAndTheProbe(t *testing.T) {
	t.Parallel()
	server := valkeytest.Start(t, valkeytest.Options{})
	backend := open(t, server.URL())
	id := storetest.NewID()
	record := swap(t, backend, id, "", storetest.Lasting("kept"))
	if _, err := backend.Load(t.Context(), id); err != nil {
		t.Fatal(err)
	}

	server.Do("CONFIG", "SET", "maxmemory", "1")
	_, err := backend.Check(t.Context(), 1)
	wantError(t, err, "OOM")
	_, _, err = backend.Swap(t.Context(), id, record.Version, storetest.Lasting("refused"))
	wantError(t, err, "OOM")
	if got := loadWhenBack(t, backend, id); got.Version != record.Version {
		t.Errorf("record = %+v, want %+v", got, record)
	}

	server.Do("CONFIG", "SET", "maxmemory", "0")
	if _, err := backend.Check(t.Context(), 1); err != nil {
		t.Error(err)
	}
}

func TestPrefixesAndDatabasesShareNothing(t *testing.T) {
	t.Parallel()
	server := valkeytest.Start(t, valkeytest.Options{})
	id := storetest.NewID()
	for _, suffix := range []string{"", "?prefix=staging", "/1"} {
		swap(t, open(t, server.URL()+suffix), id, "", storetest.Lasting(suffix+" first"))
	}
	same := open(t, "valkey://"+server.Addr()+"/0?prefix=staging\n")
	if got := loadWhenBack(t, same, id); string(got.Value) != "?prefix=staging first" {
		t.Errorf("record = %q", got.Value)
	}
}

// Routers of different releases read each other's keys.
func TestLayoutOfFormatV1(t *testing.T) {
	t.Parallel()
	server := valkeytest.Start(t, valkeytest.Options{})
	write := store.Write{Value: []byte("a:value"), Lease: time.Minute, Expiry: time.Hour}
	swap(t, open(t, server.URL()), store.ID{0xa1, 15: 0x02}, "", write)

	const id = "a1000000000000000000000000000002"
	stored := server.Text("GET", "allocrouter:v1:{a}:"+id)
	fields := regexp.MustCompile(`^[0-9a-f]{12}:[A-Z2-7]{12}:(\d{13}):a:value$`).FindStringSubmatch(stored)
	if fields == nil {
		t.Fatalf("stored %q", stored)
	}
	due, _ := server.Do("ZRANGEBYSCORE", "allocrouter:v1:{a}:leases", fields[1], fields[1]).AsStrSlice()
	if len(due) != 1 || due[0] != id {
		t.Errorf("the leases that end at %s are %q", fields[1], due)
	}
}

func TestEverythingExpires(t *testing.T) {
	t.Parallel()
	server := valkeytest.Start(t, valkeytest.Options{})
	backend := open(t, server.URL())
	const leases = "allocrouter:v1:{3}:leases"
	swap(t, backend, firstNodeID(), "", store.Write{Value: []byte("long"), Lease: time.Minute, Expiry: time.Hour})
	for _, lease := range []time.Duration{time.Millisecond, time.Hour} {
		swap(t, backend, firstNodeID(), "", store.Write{Value: []byte("brief"), Lease: lease, Expiry: 10 * time.Millisecond})
	}

	eventually(t, "the leases of expired records to go", func() bool {
		_, err := backend.Check(t.Context(), 10)
		left, _ := server.Do("ZCARD", leases).AsInt64()
		return err == nil && left == 1
	})
	if ttl, _ := server.Do("TTL", leases).AsInt64(); ttl < 3000 {
		t.Errorf("the leases expire in %d s, before their record", ttl)
	}
	keys, _ := server.Do("KEYS", "*").AsStrSlice()
	for _, key := range keys {
		if ttl, _ := server.Do("TTL", key).AsInt64(); ttl == -1 {
			t.Errorf("%s never expires", key)
		}
	}
}
