package server

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc/metadata"

	"github.com/allocrouter/allocrouter/internal/wire"
)

// restHeaders reads HTTP headers as gRPC would have delivered them.
func restHeaders(h http.Header) (headers, error) {
	keys := h.Values(wire.KeyHeader)
	if standard := h.Values("Idempotency-Key"); len(keys) == 0 && len(standard) > 0 {
		// Its specification puts it in quotes, and most clients do not.
		key := strings.Trim(standard[len(standard)-1], `"`)
		if key == "" {
			return nil, errors.New("header Idempotency-Key is empty")
		}
		keys = []string{key}
	}
	var binaryKeys []string
	for _, encoded := range h.Values(wire.BinaryKeyHeader) {
		key, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(encoded, "="))
		if err != nil {
			return nil, fmt.Errorf("header %s is not base64", wire.BinaryKeyHeader)
		}
		binaryKeys = append(binaryKeys, string(key))
	}
	return func(name string) []string {
		switch name {
		case wire.KeyHeader:
			return keys
		case wire.BinaryKeyHeader:
			return binaryKeys
		default:
			return h.Values(name)
		}
	}, nil
}

func hasWait(h http.Header) bool { return h.Get(wire.WaitHeader) != "" }

// withVia puts the via header where the Router looks for loops.
func withVia(ctx context.Context, h http.Header) context.Context {
	// Anything but printable ASCII would fail the call to the cluster.
	isSeparator := func(r rune) bool { return r == ',' || r <= ' ' || r > '~' }
	via := strings.FieldsFunc(strings.Join(h.Values(wire.ViaHeader), ","), isSeparator)
	if len(via) == 0 {
		return ctx
	}
	return metadata.NewIncomingContext(ctx, metadata.MD{wire.ViaHeader: via})
}

var timeoutUnits = map[string]time.Duration{
	"H": time.Hour, "M": time.Minute, "S": time.Second, "m": time.Millisecond, "u": time.Microsecond, "n": time.Nanosecond,
}

// withTimeout honours Grpc-Timeout, as Agones' REST gateway does.
func withTimeout(ctx context.Context, h http.Header) (context.Context, context.CancelFunc, error) {
	text := h.Get("Grpc-Timeout")
	if text == "" {
		return ctx, func() {}, nil
	}
	n, err := strconv.ParseUint(text[:len(text)-1], 10, 32)
	unit := timeoutUnits[text[len(text)-1:]]
	if err != nil || unit == 0 {
		return nil, nil, fmt.Errorf("header Grpc-Timeout is %.20q, and must be a number and a unit, such as 2S or 500m", text)
	}
	ctx, cancel := context.WithTimeout(ctx, min(time.Duration(n), 24*time.Hour/unit)*unit)
	return ctx, cancel, nil
}
