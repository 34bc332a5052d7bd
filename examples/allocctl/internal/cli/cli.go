// Package cli is allocctl's commands.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/allocrouter/allocrouter/examples/internal/storeflags"
	"github.com/allocrouter/allocrouter/examples/internal/version"
)

type exitCode int

const (
	exitOK exitCode = iota
	exitCheckFailed
	exitUsage
	exitNoCapacity
	exitUnavailable
	exitNoPolicy
	exitInvalid
	exitUnknown
	exitNoRegion
	exitNotFound
	exitShared
	exitEnded
	exitPending
	exitCanceled

	exitInterrupted exitCode = 130
)

// exitError ends a command that has shown its result.
type exitError struct{ code exitCode }

func (e exitError) Error() string { return fmt.Sprint("exit code ", e.code) }

const about = `Check, explain and use Agones allocation policies, make their certificates, and
reap orphaned game servers.

Exit codes:
  0    success
  1    check found a fault, or orphans failed in a context
  2    a bad flag, or a file that cannot be read or written
  3    no capacity: no cluster has a matching server
  4    unavailable: nothing was allocated
  5    no policy serves the request
  6    the request is invalid
  7    outcome unknown: a server may have been allocated
  8    no region is close enough
  9    the key has no game server
  10   the game server may host other matches, and was not released
  11   the key's match has ended
  12   the key is still waiting for a game server, as a ticket does
  13   the key was released while the call waited
  130  interrupted`

// Run runs allocctl and returns its exit code.
func Run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	out := &output{stdout: stdout, stderr: stderr, format: formatText}
	root := &cobra.Command{
		Use:  "allocctl",
		Long: about,
		Example: `  allocctl fake --detach
  allocctl check --policies fake.yaml
  allocctl allocate --policies fake.yaml --fleet arena`,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.Version = version.String()
	root.PersistentFlags().VarP(&out.format, "output", "o", "text or json")
	complete(root, "output", string(formatText), string(formatJSON))
	root.AddCommand(checkCommand(out), explainCommand(out), allocateCommand(out), findCommand(out), releaseCommand(out),
		fleetsCommand(out), autoscalerCommand(out), orphansCommand(out), certsCommand(out), passwordCommand(out), fakeCommand(out))
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w\nsee %s --help", err, cmd.CommandPath())
	})
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)

	err := root.ExecuteContext(ctx)
	exit, reported := errors.AsType[exitError](err)
	if reported || err == nil {
		err = out.failed
	}
	switch {
	case err == nil:
		return int(exit.code)
	case ctx.Err() != nil && errors.Is(err, context.Canceled):
		return int(exitInterrupted)
	}
	prefix := "allocctl:"
	for line := range strings.Lines(strings.TrimSpace(storeflags.Redact(err).Error())) {
		out.note("%s %s", prefix, strings.TrimSpace(line))
		prefix = " "
	}
	return int(exitUsage)
}

func complete(cmd *cobra.Command, flag string, values ...string) {
	// It fails only for a flag that does not exist.
	_ = cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp))
}
