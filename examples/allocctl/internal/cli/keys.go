package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/allocrouter/allocrouter/internal/serverapi"
)

// keyFlags are those of find and release.
type keyFlags struct {
	callerFlags
	namespace, client string
}

// keyResult is how a find or a release ended.
type keyResult struct {
	Result          ending      `json:"result"`
	Cluster         string      `json:"cluster,omitempty"`
	TargetNamespace string      `json:"targetNamespace,omitempty"`
	Server          *gameServer `json:"server,omitempty"`
	Unconfirmed     bool        `json:"unconfirmed,omitempty"`
	Place           int         `json:"place,omitempty"`
	Error           string      `json:"error,omitempty"`
	Fault           *fault      `json:"fault,omitempty"`
	Orphans         []orphan    `json:"orphans,omitempty"`
}

// keyCall is caller.find or caller.release.
type keyCall func(c caller, ctx context.Context, namespace, key string) *keyResult

func findCommand(out *output) *cobra.Command {
	return keyCommand(out, caller.find, &cobra.Command{
		Use:   "find KEY",
		Short: "Show the game server of an idempotency key, without allocating",
		Long: `Show the game server that an idempotency key was given, or its ticket's place in
line. Ask an allocator-server as the client that allocated, or ask the routers' store.`,
		Example: `  allocctl find match-42 --endpoint localhost:8443 --secrets-dir certs/clients/matchmaker
  allocctl find match-42 --policies policies/ --store redis://valkey:6379
  allocctl find match-42 --policies policies/ --store redis://valkey:6379 --client studio.crt/matchmaker`,
	})
}

func releaseCommand(out *output) *cobra.Command {
	return keyCommand(out, caller.release, &cobra.Command{
		Use:   "release KEY",
		Short: "Give back the game server of an idempotency key",
		Long: `Give back what an idempotency key took, even if players are on it, and forget the
key. The in-process allocator shuts the server down, or frees the key's room. With
Agones' allocator the server is marked for "allocctl orphans reap", and one that
may host other matches is left alone. If the key is still waiting, cancel its wait.`,
		Example: `  allocctl release match-42 --endpoint localhost:8443 --secrets-dir certs/clients/matchmaker
  allocctl release match-42 --policies policies/ --store redis://valkey:6379`,
	})
}

func keyCommand(out *output, call keyCall, cmd *cobra.Command) *cobra.Command {
	var f keyFlags
	f.register(cmd)
	flags := cmd.Flags()
	flags.StringVarP(&f.namespace, "namespace", "n", defaultNamespace, "the `namespace` that the key was used in")
	flags.StringVar(&f.client, "client", "",
		"with --store: the key is that of an allocator-server's client or key scope, by its `name`; \"\" is a client without one")
	cmd.Args = cobra.ExactArgs(1)
	cmd.RunE = func(cmd *cobra.Command, args []string) error { return f.run(cmd, call, args[0], out) }
	return cmd
}

func (f *keyFlags) validate(cmd *cobra.Command, key string) error {
	switch {
	case key == "":
		return errors.New("the key is empty")
	case f.namespace == "":
		return errors.New("--namespace is empty")
	case f.endpoint != "" && cmd.Flag("client").Changed:
		return errors.New("--client needs --store; with --endpoint, our certificate names the client")
	case f.endpoint == "" && f.storeURL() == "":
		return errors.New("give --endpoint, or policies and --store: only a server or a store remembers keys")
	}
	return f.callerFlags.validate()
}

func (f *keyFlags) run(cmd *cobra.Command, call keyCall, key string, out *output) error {
	if err := f.validate(cmd, key); err != nil {
		return err
	}
	if cmd.Flag("client").Changed {
		key = serverapi.ClientKey(f.client, key)
	}
	c, err := f.connect(cmd.Context(), defaultOrphanWait, out)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), f.timeout)
	defer cancel()
	result := call(c, ctx, f.namespace, key)
	result.Orphans = c.close(cmd.Context())
	out.show(result)
	if result.Error != "" && cmd.Context().Err() != nil {
		return exitError{exitInterrupted}
	}
	return exitError{result.Result.exitCode()}
}

func (r *keyResult) text(out *output) {
	switch {
	case r.Server != nil:
		out.table(append(r.Server.rows(r.Cluster), []string{"namespace", r.TargetNamespace}))
		showUnconfirmed(out, r.Unconfirmed)
	case r.Fault != nil:
		out.line("the endpoint could not be asked")
		r.Fault.text(out)
	case r.Error != "":
		out.line("%s", r.Error)
	default:
		out.line("%s", endings[r.Result].description)
	}
	showOrphans(out, r.Orphans)
}
