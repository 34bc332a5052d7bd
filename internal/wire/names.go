package wire

import (
	"encoding/base64"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/allocrouter/allocrouter/internal/spelling"
)

const (
	// gatewayPrefix is how a client of a gRPC gateway writes metadata.
	gatewayPrefix = "grpc-metadata-"
	// standardKeyHeader is the IETF's name for KeyHeader. Its value may be in quotes.
	standardKeyHeader = "idempotency-key"
)

// ReadMetadata reads the options from gRPC metadata. An option under a wrong name is an
// error, since dropping a key would give its repeat a second server. The options then have the key, if there is one.
func ReadMetadata(metadata map[string][]string) (Options, error) { return readNamed(metadata, false) }

// ReadHTTP is ReadMetadata for HTTP headers, which have a binary key in base64.
func ReadHTTP(header http.Header) (Options, error) { return readNamed(header, true) }

func readNamed(headers map[string][]string, isHTTP bool) (Options, error) {
	own := map[string][]string{}
	unknown := copyOwnHeaders(own, headers)
	if isHTTP {
		for i, encoded := range own[BinaryKeyHeader] {
			key, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(encoded, "="))
			if err != nil {
				return Options{}, fmt.Errorf("header %s is not base64", BinaryKeyHeader)
			}
			own[BinaryKeyHeader][i] = string(key)
		}
	}
	options, err := readOptions(func(name string) []string { return own[name] })
	if unknown != "" {
		return options, fmt.Errorf("header %.60q is unknown; %s", unknown, spelling.Hint(meantName(unknown), OptionHeaders...))
	}
	return options, err
}

// copyOwnHeaders puts the options' values in own, by their proper names. It returns a name that only resembles one.
//
// A router of another release may send headers that this one lacks, and pass on those that it did
// not know itself. So in a request that a router relayed, only the exact names count.
func copyOwnHeaders(own, headers map[string][]string) (unknown string) {
	var names []string
	for name := range headers {
		if mayBeOurs(name) {
			names = append(names, name)
		}
	}
	slices.Sort(names) // so that the lists of two forms are always joined in one order
	relayed := slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, ViaHeader) })
	for _, name := range names {
		proper := properName(name)
		switch {
		case relayed && !strings.EqualFold(name, proper):
		case proper == "" && resemblesOption(name):
			unknown = name
		case proper == KeyHeader && !strings.HasSuffix(strings.ToLower(name), KeyHeader):
			for _, value := range headers[name] {
				own[proper] = append(own[proper], strings.Trim(value, `"`))
			}
		case proper != "":
			own[proper] = append(own[proper], headers[name]...)
		}
	}
	return unknown
}

// mayBeOurs is a quick test that spares most headers the others. It lets one typo through.
func mayBeOurs(name string) bool {
	name = strings.ToLower(name)
	return strings.Contains(name, "alloc") || strings.Contains(name, "router") || strings.Contains(name, "idem")
}

// properName returns the one of OptionHeaders that a header stands for, or "".
func properName(name string) string {
	name = strings.TrimPrefix(strings.ToLower(name), gatewayPrefix)
	switch {
	case name == standardKeyHeader:
		return KeyHeader
	case slices.Contains(OptionHeaders, name):
		return name
	default:
		return ""
	}
}

// meantName undoes the usual ways of getting a name wrong.
func meantName(name string) string {
	name = strings.ReplaceAll(strings.ToLower(name), "_", "-")
	name = strings.TrimPrefix(strings.TrimPrefix(name, gatewayPrefix), "x-")
	if spelling.Nearest(name, standardKeyHeader) != "" {
		return KeyHeader
	}
	return name
}

func resemblesOption(name string) bool {
	meant := meantName(name)
	return strings.HasPrefix(meant, "allocrouter-") || spelling.Nearest(meant, OptionHeaders...) != ""
}

// DeleteOptions takes the options, under all their names, out of gRPC metadata.
func DeleteOptions(metadata map[string][]string) {
	maps.DeleteFunc(metadata, func(name string, _ []string) bool { return properName(name) != "" })
}

// HasWait reports whether gRPC metadata or HTTP headers ask to wait for capacity.
func HasWait(headers map[string][]string) bool {
	for _, name := range waitNames {
		if len(headers[name]) > 0 {
			return true
		}
	}
	return false
}

var waitNames = []string{
	WaitHeader, gatewayPrefix + WaitHeader, http.CanonicalHeaderKey(WaitHeader), http.CanonicalHeaderKey(gatewayPrefix + WaitHeader),
}
