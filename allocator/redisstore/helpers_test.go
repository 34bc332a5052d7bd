package redisstore_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/allocrouter/allocrouter/allocator/redisstore"
	"github.com/allocrouter/allocrouter/allocator/store"
	"github.com/allocrouter/allocrouter/allocator/store/storetest"
)

const password = "s3cret/p@ss"

func TestMain(m *testing.M) {
	// The Cluster client sleeps for 5 s before it drops a node that has left.
	goleak.VerifyTestMain(m, goleak.IgnoreTopFunction("time.Sleep"))
}

func open(t testing.TB, url string) *redisstore.Store {
	t.Helper()
	opened, err := redisstore.Open(t.Context(), url)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { opened.Close() })
	return opened
}

// firstNodeID returns an ID that the first node of a valkeytest.Cluster keeps.
func firstNodeID() store.ID {
	id := storetest.NewID()
	id[0] = 0x30
	return id
}

func swap(t testing.TB, backend store.Store, id store.ID, version string, write store.Write) store.Record {
	t.Helper()
	now, swapped, err := backend.Swap(t.Context(), id, version, write)
	if err != nil || !swapped {
		t.Fatalf("Swap(%q) = %+v, %t, %v", version, now, swapped, err)
	}
	return now
}

// loadWhenBack waits until the store answers.
func loadWhenBack(t *testing.T, backend store.Store, id store.ID) store.Record {
	t.Helper()
	start := time.Now()
	var record store.Record
	eventually(t, "the store to answer", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		var err error
		record, err = backend.Load(ctx, id)
		return err == nil
	})
	t.Logf("the store answered after %v", time.Since(start).Round(time.Millisecond))
	return record
}

func eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for !done() {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting for %s", what)
		}
		time.Sleep(20 * time.Millisecond)
	}
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Fatalf("error = %v, want one with %q", err, want)
	}
	if strings.Contains(err.Error(), "s3cret") {
		t.Errorf("the error shows the password: %v", err)
	}
}
