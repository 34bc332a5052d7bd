package wire_test

import (
	"reflect"
	"strings"
	"testing"

	"google.golang.org/grpc/metadata"

	"github.com/allocrouter/allocrouter/internal/wire"
)

// FuzzHeaders checks that valid options are the same after a trip through their headers, and that no error is long.
func FuzzHeaders(f *testing.F) {
	f.Add("allocrouter-prefer: region=eu,us\nallocrouter-prefer-only: true\nIdempotency-Key: \"a\"")
	f.Add("allocrouter-latency: region=50ms/10s,100ms\nallocrouter-pings: eu=20ms,us=90ms;eu=35ms\ngrpc-metadata-allocrouter-wait: 30s")
	f.Add("allocrouter-in-cluster: a%2C\nallocrouter-via: a")
	f.Add("allocrouter-async: 1\nallocrouter-wait: 1s\nallocrouter-idempotency-key-bin: \x00")
	f.Add("AlloCrouter-lAtenCY: 1s\nAlloCrouter-pings: a=0;b=0")
	f.Fuzz(func(t *testing.T, text string) {
		headers := metadata.MD{}
		for line := range strings.SplitSeq(text, "\n") {
			name, value, _ := strings.Cut(line, ": ")
			headers.Append(name, value)
		}
		options, err := wire.ReadMetadata(headers)
		if err != nil && len(err.Error()) > 1000 {
			t.Fatalf("an error of %d bytes: %.200s", len(err.Error()), err)
		}
		if err != nil || options.Validate() != nil {
			return
		}
		if len(options.Prefer) == 0 {
			options.Label = "" // it means nothing alone
		}
		if options.Latency != nil && len(options.Latency.Worst) == 0 {
			options.Latency.Worst = nil // no region either way
		}
		again, err := wire.ReadMetadata(metadata.Pairs(options.Headers()...))
		if err != nil || !reflect.DeepEqual(again, options) {
			t.Fatalf("%+v with %+v came back as %+v with %+v, %v", options, options.Latency, again, again.Latency, err)
		}
	})
}
