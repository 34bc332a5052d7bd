package wire

import (
	"fmt"
	"net/url"
	"strconv"
	"strings"

	"google.golang.org/grpc"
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
	// ViaHeader lists the routers that a request has passed.
	ViaHeader = "allocrouter-via"
)

// Reply headers.
const (
	// ClusterHeader is the percent-encoded name of the cluster that served.
	ClusterHeader = "allocrouter-cluster"
	// ChoiceHeader is its place among the caller's preferences, from 1. It is absent if it has none.
	ChoiceHeader = "allocrouter-choice"
)

// MaxPreferences bounds the work that one request can ask for.
const MaxPreferences = 64

// OptionHeaders are consumed by the first router, and not passed on.
var OptionHeaders = []string{KeyHeader, BinaryKeyHeader, PreferHeader, PreferOnlyHeader, AtMostOnceHeader}

// Options are the per-call options, however they arrived.
type Options struct {
	Key        string
	Keyed      bool
	Label      string
	Prefer     []string
	Only       bool
	AtMostOnce bool
	// LocalOnly sends the request to the local allocator alone, if there is
	// one. Only the server sets it, and it has no header.
	LocalOnly bool
}

// Option is a gRPC call option that a Router reads and a real connection ignores.
type Option struct {
	grpc.EmptyCallOption
	Apply func(*Options)
}

// ReadOptions reads the options from headers. get returns a header's values.
func ReadOptions(get func(name string) []string) (Options, error) {
	var o Options
	var err error
	if keys := get(BinaryKeyHeader); len(keys) > 0 {
		o.Key, o.Keyed = keys[len(keys)-1], true
	} else if keys := get(KeyHeader); len(keys) > 0 {
		if o.Key, o.Keyed = keys[len(keys)-1], true; o.Key == "" {
			return o, fmt.Errorf("header %s is empty", KeyHeader)
		}
	}
	if o.Only, err = readBool(get, PreferOnlyHeader); err != nil {
		return o, err
	}
	if o.AtMostOnce, err = readBool(get, AtMostOnceHeader); err != nil {
		return o, err
	}
	if o.Label, o.Prefer, err = ParsePreference(strings.Join(get(PreferHeader), ",")); err != nil {
		return o, fmt.Errorf("header %s: %w", PreferHeader, err)
	}
	return o, nil
}

func readBool(get func(string) []string, name string) (bool, error) {
	values := get(name)
	if len(values) == 0 {
		return false, nil
	}
	value, err := strconv.ParseBool(values[len(values)-1])
	if err != nil {
		return false, fmt.Errorf("header %s is %.20q, and must be true or false", name, values[len(values)-1])
	}
	return value, nil
}

// ParsePreference reads the value of PreferHeader.
func ParsePreference(text string) (label string, values []string, err error) {
	if before, after, found := strings.Cut(text, "="); found {
		if label, err = url.PathUnescape(strings.TrimSpace(before)); err != nil {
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

// Headers returns the options as name, value pairs that ReadOptions reads back.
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
	return pairs
}

// ReplyHeaders returns, as name, value pairs, the headers that say who served.
func ReplyHeaders(cluster string, choice int) []string {
	if choice == 0 {
		return []string{ClusterHeader, escape(cluster)}
	}
	return []string{ClusterHeader, escape(cluster), ChoiceHeader, strconv.Itoa(choice)}
}

func escape(text string) string { return strings.ReplaceAll(url.QueryEscape(text), "+", "%20") }
