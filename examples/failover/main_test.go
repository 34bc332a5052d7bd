package main

import (
	"regexp"
	"strings"
	"testing"

	"go.uber.org/goleak"
)

func TestDemo(t *testing.T) {
	defer goleak.VerifyNone(t)
	var out strings.Builder
	if err := run(t.Context(), &out); err != nil {
		t.Error(err)
	}
	for _, pattern := range []string{
		`(?s)all is well.*s +100% +0% +0% .*goes down.*s +0% .*is back.*s +100% +0% +0% `,
		`eu-west +unknown\n.*\n.*(eu-north|us-east) +allocated`,
		`Orphan found afterwards: eu-west-\d+, taken for match-\d+, is marked`,
		`Lost reply recovered: match-\d+ got eu-west-`,
		// On a real clock, requests that are sent together may reach the cluster in any order.
		`(?s)12 matches wait, .*arrival: 1 [^;]*; 8 still wait.*; 4 still wait.* 12, [^;]*; 0 still wait`,
		`(?s)eu-west +is told to have 0 .*20 matches come.*eu-west +is told to have 15 servers; 15 matches.* 20, [^;]*; 0 still wait`,
		`eu-north +is told to have [5-9] servers`,
		` 0 failed\. .* 1 marked as orphans, 0 leaked`,
	} {
		if !regexp.MustCompile(pattern).MatchString(out.String()) {
			t.Errorf("nothing matches %s in:\n%s", pattern, &out)
		}
	}
}
