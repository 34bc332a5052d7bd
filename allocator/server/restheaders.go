package server

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc/metadata"

	"github.com/allocrouter/allocrouter/internal/wire"
)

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
	if slices.ContainsFunc(h.Values("Grpc-Timeout"), func(other string) bool { return other != text }) {
		return nil, nil, errors.New("header Grpc-Timeout is given twice, with values that differ")
	}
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
