// Command compat fails if a flag, environment variable, subcommand, route, header or metric that a
// release had is gone. It builds the programs and uses them, so a name counts only if it still works.
//
// names.txt lists the promised names. "make compat" checks them, along with the Go API and the
// proto, and "make record-names" appends those of a new release.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/allocrouter/allocrouter/internal/devtools/rig"
)

type settings struct {
	list    string
	release string
	record  bool
}

func main() {
	var s settings
	flag.StringVar(&s.list, "names", "internal/devtools/compat/names.txt", "`file` with the promised names")
	flag.StringVar(&s.release, "release", "", "`folder` with the release's source, all of whose names must be in the file")
	flag.BoolVar(&s.record, "record", false, "append the release's names to the file, and check nothing")
	flag.Parse()
	rig.Main("compat", func(ctx context.Context) error { return run(ctx, s, os.Stdout) })
}

func run(ctx context.Context, s settings, out io.Writer) error {
	if s.record && s.release == "" {
		return errors.New("-record needs -release")
	}
	promised, err := readNames(s.list)
	if err != nil {
		return err
	}

	// Asking the release too means that nobody can pass the check by deleting a line.
	if s.release != "" {
		released, err := observe(ctx, s.release, promised)
		if err != nil {
			return fmt.Errorf("the release: %w", err)
		}
		unlisted := released.without(promised)
		if s.record {
			fmt.Fprintf(out, "%d names are new\n", len(unlisted))
			return appendNames(s.list, unlisted)
		}
		if len(unlisted) > 0 {
			return fmt.Errorf("%s lacks names that the release has:\n  %s", s.list, strings.Join(unlisted, "\n  "))
		}
	}

	present, err := observe(ctx, ".", promised)
	if err != nil {
		return err
	}
	if gone := promised.without(present); len(gone) > 0 {
		return fmt.Errorf("these names were released, and no longer work:\n  %s", strings.Join(gone, "\n  "))
	}
	fmt.Fprintf(out, "All %d promised names work.\n", len(promised))
	return nil
}

// observe builds the programs in a source folder, and returns the names that work.
// Of the commands and flags that help leaves out, it tries those that are promised.
func observe(ctx context.Context, source string, promised names) (names, error) {
	r, err := rig.NewFrom(source)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	if err := errors.Join(r.Build("allocctl"), r.Build("matchmaker")); err != nil {
		return nil, err
	}
	clusters, err := startClusters(r)
	if err != nil {
		return nil, err
	}
	defer clusters.close()

	found := names{}
	for _, program := range []string{rig.ServerProgram, "allocctl", "matchmaker"} {
		commandLine{rig: r, promised: promised, found: found}.observe(ctx, program)
	}
	if err := observeServer(ctx, r, clusters, found); err != nil {
		return nil, err
	}
	if err := observeEnvironment(ctx, r, found); err != nil {
		return nil, err
	}
	return found, ctx.Err()
}
