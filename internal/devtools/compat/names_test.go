package main

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestNamesAreAppendedAndCompared(t *testing.T) {
	path := filepath.Join(t.TempDir(), "names.txt")
	if err := os.WriteFile(path, []byte("# a comment\r\n\r\nflag  tool --old\r\nflag tool sub --deep"), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := appendNames(path, []string{"flag tool --new"}); err != nil {
		t.Fatal(err)
	}
	promised, err := readNames(path)
	if err != nil {
		t.Fatal(err)
	}
	if got := promised.after("flag", "tool"); !slices.Equal(got, []string{"--new", "--old"}) {
		t.Errorf("the tool's own flags are %q", got)
	}
	present := names{"flag tool --old": true, "flag tool --added": true}
	if got := promised.without(present); !slices.Equal(got, []string{"flag tool --new", "flag tool sub --deep"}) {
		t.Errorf("the names that are gone are %q", got)
	}
}
