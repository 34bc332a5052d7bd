package cli

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/examples/allocctl/internal/certdir"
	"github.com/allocrouter/allocrouter/internal/render"
)

const maxFakeServers = 100_000

type fakeFlags struct {
	path     string
	clusters []string
	servers  int
	force    bool
	detach   bool
}

func fakeCommand(out *output) *cobra.Command {
	var f fakeFlags
	cmd := &cobra.Command{
		Use:   "fake",
		Short: "Serve fake Agones clusters on this machine, to try things out",
		Long: `Serve fake Agones clusters on loopback until interrupted, and write the policies
and Secrets that reach them. Each has Ready servers of the fleet "arena" in the
namespace "default". The first has priority 1, the next 2, and each policy has
its cluster's name as the label "region". The file is deleted at the end.`,
		Example: "  allocctl fake --detach\n  allocctl allocate --policies fake.yaml --fleet arena",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return f.run(cmd, out) },
	}
	cmd.Flags().StringVar(&f.path, "out", "fake.yaml", "the `file` for the policies and Secrets")
	cmd.Flags().StringSliceVar(&f.clusters, "clusters", []string{"eu", "us"}, "the clusters' `names`")
	cmd.Flags().IntVar(&f.servers, "servers", 100, "how many game servers each has")
	cmd.Flags().BoolVar(&f.force, "force", false, "replace the file")
	cmd.Flags().BoolVar(&f.detach, "detach", false, "return once the file is written, and go on serving in the background")
	return cmd
}

func (f *fakeFlags) run(cmd *cobra.Command, out *output) error {
	if f.servers < 0 || f.servers > maxFakeServers {
		return fmt.Errorf("--servers must be from 0 to %d", maxFakeServers)
	}
	if len(f.clusters) == 0 {
		return errors.New("--clusters is empty")
	}
	if f.detach {
		return f.runDetached(out)
	}
	serving := fakes{File: f.path}
	var manifests []byte
	for i, name := range f.clusters {
		if err := certdir.CheckName("--clusters", name); err != nil {
			return err
		}
		if slices.Index(f.clusters, name) != i {
			return fmt.Errorf("--clusters names %q twice", name)
		}
		cluster, err := allocatortest.Start(name, allocatortest.WithServers(f.servers))
		if err != nil {
			return err
		}
		defer cluster.Close()
		p := cluster.Policy(int32(i+1), 100)
		p.Labels = map[string]string{"region": name}
		p.ServerCA = nil // the Secret has the CA
		manifests = slices.Concat(manifests, render.Policy(p), render.Secret(cluster.Secret()))
		serving.Clusters = append(serving.Clusters, fakeCluster{name, p.Endpoints[0], f.servers})
	}
	if err := writeFiles(cmd, f.force, certdir.File{Path: f.path, Data: manifests, Private: true}); err != nil {
		return err
	}
	out.show(serving)
	<-cmd.Context().Done()
	// Its ports and keys end with this process, but someone's edits are theirs to keep.
	if now, _ := os.ReadFile(f.path); bytes.Equal(now, manifests) {
		return os.Remove(f.path)
	}
	return nil
}

type fakes struct {
	File     string        `json:"file"`
	Clusters []fakeCluster `json:"clusters"`
	PID      int           `json:"pid,omitempty"` // with --detach
}

type fakeCluster struct {
	Name     string `json:"name"`
	Endpoint string `json:"endpoint"`
	Servers  int    `json:"servers"`
}

func (f fakes) text(out *output) {
	for _, c := range f.Clusters {
		out.line(`cluster %s at %s has %d servers of the fleet "arena"`, c.Name, c.Endpoint, c.Servers)
	}
	if f.PID != 0 {
		out.line("wrote %s; serving until you run: kill %d", f.File, f.PID)
		return
	}
	out.line("wrote %s; serving until interrupted", f.File)
}
