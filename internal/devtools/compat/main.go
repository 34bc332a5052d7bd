// Command compat fails if a name that a release's user docs show is gone: a Go
// name, a command, a flag, a chart value, a header, a label, a route or a metric.
// "make compat" runs it.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/allocrouter/allocrouter/internal/devtools/rig"
)

func main() {
	release := flag.String("release", "", "`folder` with the release's source")
	apiChanges := flag.String("api-changes", "", "`file` with the output of apidiff -incompatible")
	flag.Parse()
	rig.Main("compat", func(ctx context.Context) error { return run(ctx, *release, *apiChanges, os.Stdout) })
}

func run(ctx context.Context, release, apiChanges string, out io.Writer) error {
	docs, err := readManual(release)
	if err != nil {
		return err
	}
	changes, err := os.ReadFile(apiChanges)
	if err != nil {
		return fmt.Errorf("-api-changes: %w", err)
	}
	promised, err := namesIn(ctx, release)
	if err != nil {
		return fmt.Errorf("the release: %w", err)
	}
	maps.DeleteFunc(promised, func(n name, _ bool) bool { return !docs.shows(n.word) })
	present, err := namesIn(ctx, ".")
	if err != nil {
		return err
	}

	broken := append(docs.shownChanges(string(changes)), promised.missingFrom(present)...)
	if len(broken) > 0 {
		slices.Sort(broken)
		return fmt.Errorf("the release's docs show these, and they are gone or changed:\n  %s", strings.Join(broken, "\n  "))
	}
	fmt.Fprintf(out, "The Go API that the release's docs show is unchanged, and so are %d other names.\n", len(promised))
	return nil
}
