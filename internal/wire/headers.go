package wire

import (
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// Request headers: the metadata form of the per-call options.
const (
	KeyHeader = "allocrouter-idempotency-key"
	// BinaryKeyHeader carries a key that is not printable ASCII.
	BinaryKeyHeader = KeyHeader + "-bin"
	// PreferHeader is "label=value,value" or "cluster,cluster", each part percent-encoded.
	PreferHeader     = "allocrouter-prefer"
	PreferOnlyHeader = "allocrouter-prefer-only"
	AtMostOnceHeader = "allocrouter-at-most-once"
	// WaitHeader is how long to wait for capacity, such as "30s".
	WaitHeader = "allocrouter-wait"
	// AsyncHeader is "true" to have the wait go on as a ticket once the call has returned.
	AsyncHeader = "allocrouter-async"
	// InClusterHeader is the percent-encoded name of the only cluster to ask.
	InClusterHeader = "allocrouter-in-cluster"
	// LatencyHeader is "label=limit/time,limit", such as "region=50ms/10s,100ms".
	LatencyHeader = "allocrouter-latency"
	// PingsHeader is "region=ping,region=ping" for each player, with semicolons between players.
	PingsHeader = "allocrouter-pings"
	// WantsReportHeader is "true" to have a gRPC answer carry the whole report of its call.
	WantsReportHeader = "allocrouter-wants-report"
	// ViaHeader lists the routers that a request has passed.
	ViaHeader = "allocrouter-via"
)

// OptionHeaders are consumed by the first router, and not passed on.
var OptionHeaders = []string{
	KeyHeader, BinaryKeyHeader, PreferHeader, PreferOnlyHeader, AtMostOnceHeader, WaitHeader, AsyncHeader,
	InClusterHeader, LatencyHeader, PingsHeader, WantsReportHeader,
}

// singleHeaders have one value. The others are lists, which several headers continue.
var singleHeaders = []string{PreferOnlyHeader, AtMostOnceHeader, WaitHeader, AsyncHeader, InClusterHeader}

// readOptions reads the options from headers. get returns the values under a proper name.
func readOptions(get func(name string) []string) (o Options, err error) {
	o.Key, o.Keyed, err = readKey(get)
	if err != nil {
		return o, err
	}
	for _, name := range singleHeaders {
		if differ(get(name)) {
			return o, givenTwiceError(name)
		}
	}
	o.WantsReport, err = readBool(get, WantsReportHeader)
	if err != nil {
		return o, err
	}
	o.Async, err = readBool(get, AsyncHeader)
	if err != nil {
		return o, err
	}
	o.Only, err = readBool(get, PreferOnlyHeader)
	if err != nil {
		return o, err
	}
	o.AtMostOnce, err = readBool(get, AtMostOnceHeader)
	if err != nil {
		return o, err
	}
	o.Label, o.Prefer, err = ParsePreference(strings.Join(get(PreferHeader), ","))
	if err != nil {
		return o, fmt.Errorf("header %s: %w", PreferHeader, err)
	}
	if text, ok := firstValue(get, WaitHeader); ok {
		o.Wait, err = parseDuration(text)
		if err != nil {
			return o, fmt.Errorf("header %s: %w", WaitHeader, err)
		}
	}
	if text, ok := firstValue(get, InClusterHeader); ok {
		o.Pinned = true
		o.Cluster, err = url.PathUnescape(text)
		if err != nil {
			return o, fmt.Errorf("header %s: %w", InClusterHeader, err)
		}
	}
	o.Latency, err = ParseLatency(strings.Join(get(LatencyHeader), ","), strings.Join(get(PingsHeader), ";"))
	return o, err
}

func firstValue(get func(string) []string, name string) (string, bool) {
	values := get(name)
	if len(values) == 0 {
		return "", false
	}
	return values[0], true
}

func differ(values []string) bool {
	return slices.ContainsFunc(values, func(value string) bool { return value != values[0] })
}

func givenTwiceError(name string) error {
	return fmt.Errorf("header %s is given twice, with values that differ", name)
}

func readKey(get func(string) []string) (key string, keyed bool, err error) {
	if differ(slices.Concat(get(KeyHeader), get(BinaryKeyHeader))) {
		return "", true, givenTwiceError(KeyHeader)
	}
	if key, ok := firstValue(get, BinaryKeyHeader); ok {
		return key, true, nil
	}
	key, keyed = firstValue(get, KeyHeader)
	if keyed && key == "" {
		return "", true, fmt.Errorf("header %s is empty", KeyHeader)
	}
	return key, keyed, nil
}

func readBool(get func(string) []string, name string) (bool, error) {
	text, ok := firstValue(get, name)
	if !ok {
		return false, nil
	}
	value, err := strconv.ParseBool(text)
	if err != nil {
		return false, fmt.Errorf("header %s is %.20q, and must be true or false", name, text)
	}
	return value, nil
}

// ParsePreference reads the value of PreferHeader.
func ParsePreference(text string) (label string, values []string, err error) {
	if before, after, found := strings.Cut(text, "="); found {
		label, err = url.PathUnescape(strings.TrimSpace(before))
		if err != nil {
			return "", nil, err
		}
		text = after
	}
	for part := range strings.SplitSeq(text, ",") {
		value, err := url.PathUnescape(strings.TrimSpace(part))
		switch {
		case err != nil:
			return "", nil, err
		case strings.Contains(part, "="):
			return "", nil, fmt.Errorf("%.40q names a second label; write label=first,second", part)
		case value != "":
			values = append(values, value)
		}
	}
	return label, values, nil
}

// Headers returns the options as name, value pairs that ReadMetadata reads back.
func (o Options) Headers() (pairs []string) {
	if o.Keyed {
		pairs = append(pairs, BinaryKeyHeader, o.Key)
	}
	if len(o.Prefer) > 0 {
		values := make([]string, len(o.Prefer))
		for i, value := range o.Prefer {
			values[i] = escape(value)
		}
		text := strings.Join(values, ",")
		if o.Label != "" {
			text = escape(o.Label) + "=" + text
		}
		pairs = append(pairs, PreferHeader, text)
	}
	if o.Only {
		pairs = append(pairs, PreferOnlyHeader, "true")
	}
	if o.AtMostOnce {
		pairs = append(pairs, AtMostOnceHeader, "true")
	}
	if o.Wait != 0 {
		pairs = append(pairs, WaitHeader, formatDuration(o.Wait))
	}
	if o.Async {
		pairs = append(pairs, AsyncHeader, "true")
	}
	if o.WantsReport {
		pairs = append(pairs, WantsReportHeader, "true")
	}
	if o.Pinned {
		pairs = append(pairs, InClusterHeader, escape(o.Cluster))
	}
	if o.Latency != nil {
		pairs = append(pairs, o.Latency.headers()...)
	}
	return pairs
}

func escape(text string) string { return strings.ReplaceAll(url.QueryEscape(text), "+", "%20") }
