package wire_test

import (
	"reflect"
	"strings"
	"testing"

	"google.golang.org/grpc/metadata"

	"github.com/allocrouter/allocrouter/internal/wire"
)

func TestOptionsSurviveTheirHeaders(t *testing.T) {
	for _, want := range []wire.Options{
		{},
		{Keyed: true},
		{Keyed: true, Key: "\x00é", AtMostOnce: true},
		{Prefer: []string{"eu", "us"}, Only: true},
		{Label: "example.com/a=b", Prefer: []string{"a,b", "c=d", " São Paulo+1 ", "100%"}},
	} {
		if got, err := wire.ReadMetadata(metadata.Pairs(want.Headers()...)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, %v; want %+v", got, err, want)
		}
	}
}

func TestHeadersAsPeopleTypeThem(t *testing.T) {
	headers := metadata.Pairs(wire.KeyHeader, "match-1", wire.PreferHeader, "region = eu, us,",
		wire.PreferHeader, "asia", wire.PreferOnlyHeader, "True")
	want := wire.Options{Keyed: true, Key: "match-1", Label: "region", Prefer: []string{"eu", "us", "asia"}, Only: true}
	if got, err := wire.ReadMetadata(headers); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v; want %+v", got, err, want)
	}
}

func TestBadHeaderIsNamed(t *testing.T) {
	for _, bad := range [][2]string{
		{wire.KeyHeader, ""},
		{wire.PreferHeader, "region=eu,zone=a"},
		{wire.PreferHeader, "100%"},
		{wire.PreferOnlyHeader, "yes"},
		{wire.AtMostOnceHeader, ""},
	} {
		if _, err := wire.ReadMetadata(metadata.Pairs(bad[:]...)); err == nil || !strings.Contains(err.Error(), bad[0]) {
			t.Errorf("%q: got %v", bad, err)
		}
	}
}
