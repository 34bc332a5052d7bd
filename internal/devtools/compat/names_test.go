package main

import (
	"slices"
	"testing"
	"testing/fstest"
)

func TestOnlyWhatTheDocsShowAsCodeIsPromised(t *testing.T) {
	docs := newManual("Hidden is prose. Call `router.Close()`, and watch:\n```\nallocrouter_server_calls_in_flight\n```\n")
	const report = `Incompatible changes:
- ./allocator.(*Router).Close: removed
- ./allocator.Hidden: removed
- ./allocator.Clos: removed
- ./other.Close: changed from func(Store) to func(Store)
`
	if got := docs.shownChanges(report); !slices.Equal(got, []string{"- ./allocator.(*Router).Close: removed"}) {
		t.Errorf("the changes that count are %q", got)
	}
	if !docs.shows("calls.in_flight") || docs.shows("calls.refused") {
		t.Errorf("the metrics are misread in %q", docs)
	}
}

func TestANameThatOnlyATestHasIsMissing(t *testing.T) {
	released, present := names{}, names{}
	for _, err := range []error{
		released.addLiterals(fstest.MapFS{"a.go": {Data: []byte(`"allocrouter-wait" "allocrouter/key" "/ready"`)}}),
		present.addLiterals(fstest.MapFS{
			"b.go":      {Data: []byte(`"allocrouter/key" "/ready"`)},
			"b_test.go": {Data: []byte(`"allocrouter-wait"`)},
		}),
	} {
		if err != nil {
			t.Fatal(err)
		}
	}
	if got := released.missingFrom(present); !slices.Equal(got, []string{"allocrouter-wait"}) {
		t.Errorf("the missing names are %q", got)
	}
}
