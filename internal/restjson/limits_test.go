package restjson_test

import (
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/allocrouter/allocrouter/internal/restjson"
	"github.com/allocrouter/allocrouter/internal/wire"
)

func repeated(element string, n int) string { return strings.Repeat(element+",", n-1) + element }

func numbered(n int) string {
	entries := make([]string, n)
	for i := range entries {
		entries[i] = fmt.Sprintf(`"%x":""`, i)
	}
	return strings.Join(entries, ",")
}

func TestLimitsAreThoseOfGRPC(t *testing.T) {
	for name, test := range map[string]struct {
		body  func(n int) string
		limit int
		want  error
	}{
		"selectors": {
			func(n int) string { return `{"selectors":[` + repeated("{}", n) + `]}` },
			wire.MaxSelectors, wire.ErrTooManySelectors,
		},
		"preferred selectors": {
			func(n int) string { return `{"selectors":[{}],"preferred":[` + repeated("{}", n) + `]}` },
			wire.MaxSelectors, wire.ErrTooManySelectors,
		},
		"labels": {
			func(n int) string { return `{"metadata":{"labels":{` + numbered(n) + `}}}` },
			wire.MaxEntries, wire.ErrTooManyEntries,
		},
		"values inside an expression inside a selector": {
			func(n int) string {
				return `{"selectors":[{"matchExpressions":[{"values":[` + repeated(`""`, n-2) + `]}]}]}`
			},
			wire.MaxEntries, wire.ErrTooManyEntries,
		},
	} {
		req, err := restjson.Request([]byte(test.body(test.limit)))
		if err != nil || wire.CheckCounts(req) != nil {
			t.Errorf("%s, at the limit: %v, and over gRPC %v", name, err, wire.CheckCounts(req))
		}
		if _, err := restjson.Request([]byte(test.body(test.limit + 1))); !errors.Is(err, test.want) {
			t.Errorf("%s, past the limit: %v", name, err)
		}
	}
}

func TestHugeRequestIsNotExpanded(t *testing.T) {
	for _, field := range []string{"selectors", "priorities"} {
		body := []byte(`{"` + field + `":[` + repeated("{}", 1<<20/3) + `]}`)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := restjson.Request(body)
		runtime.ReadMemStats(&after)
		allocated := after.TotalAlloc - before.TotalAlloc
		t.Logf("%s: %d KiB", field, allocated>>10)
		if err == nil || allocated > 8<<20 {
			t.Errorf("1 MiB of %s: allocated %d bytes, and returned %v", field, allocated, err)
		}
	}
}
