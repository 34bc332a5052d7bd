package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/allocrouter/allocrouter/examples/allocctl/internal/orphans"
)

func orphansCommand(out *output) *cobra.Command {
	scope := new(orphans.Scope)
	cmd := &cobra.Command{
		Use:   "orphans",
		Short: "List and delete the game servers that nobody was given",
		Long: `An orphan is a game server that was allocated for a caller who never got it, or
who released it. Routers mark it with the label allocrouter/orphan=true.

These commands use the Kubernetes API: of the contexts given, of the current
context, or of the cluster that they run in. A context that fails does not stop
the others, and makes the exit code 1.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	flags := cmd.PersistentFlags()
	flags.StringVar(&scope.Kubeconfig, "kubeconfig", "", "kubeconfig `file` (default: $KUBECONFIG, ~/.kube/config, or the pod's account)")
	flags.StringSliceVar(&scope.Contexts, "context", nil, "kubeconfig `contexts` (repeat, or separate with commas; default: the current one)")
	flags.BoolVar(&scope.AllContexts, "all-contexts", false, "use every context of the kubeconfig")
	flags.StringSliceVarP(&scope.Namespaces, "namespace", "n", nil, "`namespaces` to look in (default: all)")
	flags.DurationVar(&scope.Timeout, "timeout", 30*time.Second, "the longest that one request to Kubernetes may take")
	cmd.AddCommand(listOrphansCommand(out, scope), reapOrphansCommand(out, scope))
	return cmd
}

func listOrphansCommand(out *output, scope *orphans.Scope) *cobra.Command {
	return &cobra.Command{
		Use:   "list",
		Short: "Show the marked servers, and servers that carry the same attempt id",
		Example: `  allocctl orphans list
  allocctl orphans list --context eu,us -n games -o json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			clusters, err := openClusters(cmd, scope)
			if err != nil {
				return err
			}
			list := orphanList{Contexts: inEachCluster(cmd.Context(), clusters, listOrphans)}
			out.show(list)
			return orphansExit(cmd.Context(), list.failed())
		},
	}
}

func listOrphans(ctx context.Context, cluster *orphans.Cluster) listedContext {
	listed := listedContext{Context: cluster.Context}
	var markedErr, duplicatesErr error
	listed.Marked, markedErr = cluster.Marked(ctx)
	listed.Error = errorText(markedErr)
	if markedErr != nil && len(listed.Marked) == 0 { // asking again would only double the wait
		return listed
	}
	listed.Duplicates, duplicatesErr = cluster.Duplicates(ctx)
	if markedErr == nil {
		listed.Error = errorText(duplicatesErr)
	}
	return listed
}

func reapOrphansCommand(out *output, scope *orphans.Scope) *cobra.Command {
	var options orphans.ReapOptions
	var watch bool
	var metricsAddress string
	cmd := &cobra.Command{
		Use:   "reap",
		Short: "Delete the marked servers",
		Long: `Delete the marked game servers. Each is deleted only on proof that it still holds
the allocation that was marked. The others are kept, and shown with the reason.

With --watch it runs until it is stopped, and deletes each server as it is marked.
It also clears the routers' labels from servers that return to Ready.`,
		Example: `  allocctl orphans reap --dry-run
  allocctl orphans reap --all-contexts --min-age 10m
  allocctl orphans reap --watch -n games`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if options.MinAge < 0 {
				return errors.New("--min-age must not be negative")
			}
			if metricsAddress != "" && !watch {
				return errors.New("--metrics-address needs --watch")
			}
			clusters, err := openClusters(cmd, scope)
			if err != nil {
				return err
			}
			if watch {
				if !cmd.Flags().Changed("min-age") {
					options.MinAge = 0
				}
				return watchOrphans(cmd.Context(), out, clusters, options, metricsAddress)
			}
			reap := func(ctx context.Context, cluster *orphans.Cluster) reapedContext {
				results, err := cluster.Reap(ctx, options)
				return reapedContext{Context: cluster.Context, Servers: results, Error: errorText(err)}
			}
			report := reapReport{DryRun: options.DryRun, Contexts: inEachCluster(cmd.Context(), clusters, reap)}
			out.show(report)
			return orphansExit(cmd.Context(), report.failed())
		},
	}
	cmd.Flags().BoolVar(&watch, "watch", false, "keep running, and reap at once; --min-age is then 0 unless given")
	cmd.Flags().StringVar(&metricsAddress, "metrics-address", "", "with --watch, the `host:port` at which to serve Prometheus metrics")
	cmd.Flags().BoolVar(&options.DryRun, "dry-run", false, "show what would be deleted, and check the permission to")
	cmd.Flags().DurationVar(&options.MinAge, "min-age", 2*time.Minute, "keep a server that was marked or allocated more recently than this")
	return cmd
}

func openClusters(cmd *cobra.Command, scope *orphans.Scope) ([]*orphans.Cluster, error) {
	// A script's unset variable must not stand for every namespace, or for the current context.
	for flag, names := range map[string][]string{"context": scope.Contexts, "namespace": scope.Namespaces} {
		for i := range names {
			names[i] = strings.TrimSpace(names[i])
		}
		hasEmptyName := len(names) == 0 || slices.Contains(names, "")
		if cmd.Flags().Changed(flag) && hasEmptyName {
			return nil, fmt.Errorf("--%s has an empty name", flag)
		}
	}
	switch {
	case cmd.Flags().Changed("kubeconfig") && scope.Kubeconfig == "":
		return nil, errors.New("--kubeconfig is empty")
	case scope.AllContexts && len(scope.Contexts) > 0:
		return nil, errors.New("give --context or --all-contexts, not both")
	case scope.Timeout <= 0:
		return nil, errors.New("--timeout must be positive")
	}
	return scope.Clusters()
}

// inEachCluster works on all at once, so that one that hangs holds up no other.
func inEachCluster[T any](ctx context.Context, clusters []*orphans.Cluster, work func(context.Context, *orphans.Cluster) T) []T {
	ctx = klog.NewContext(ctx, klog.Logger{}) // trouble is in the results
	results := make([]T, len(clusters))
	var running sync.WaitGroup
	for i, cluster := range clusters {
		running.Go(func() { results[i] = work(ctx, cluster) })
	}
	running.Wait()
	return results
}

func orphansExit(ctx context.Context, failed bool) error {
	switch {
	case !failed:
		return nil
	case ctx.Err() != nil:
		return exitError{exitInterrupted}
	default:
		return exitError{exitCheckFailed}
	}
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return strings.ReplaceAll(err.Error(), "\n", "; ")
}
