package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/spf13/cobra"

	"github.com/allocrouter/allocrouter/examples/allocctl/internal/certdir"
)

// certsFlags are shared by the subcommands of certs.
type certsFlags struct {
	out   *output
	dir   certdir.Dir
	hosts []string
	days  int
	force bool
}

func certsCommand(out *output) *cobra.Command {
	f := &certsFlags{out: out}
	cmd := &cobra.Command{
		Use:   "certs",
		Short: "Make, renew and revoke certificates, and write their manifests",
		Long: `Keep the certificates of one allocator in a folder:

  ca/            the server CA and the client CA; keep these to yourself
  server/        the allocator's certificate, for --tls-dir
  client-ca/     the clients that it accepts, for --client-ca-dir
  clients/NAME/  what one client needs, for --secrets-dir

Only their owner can read the keys. Nothing is replaced without --force.`,
		Example: `  allocctl certs init --host localhost --host 127.0.0.1
  allocctl certs client matchmaker
  allocctl certs policy front --client matchmaker --endpoint localhost:8443 --out front.yaml
  allocctl certs revoke matchmaker`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() }, // without one, a misspelt subcommand exits with 0
	}
	cmd.PersistentFlags().StringVar((*string)(&f.dir), "dir", "certs", "the `folder` of certificates")
	_ = cmd.MarkPersistentFlagDirname("dir")
	cmd.AddCommand(f.initCommand(), f.serverCommand(), f.clientCommand(), f.revokeCommand(), f.policyCommand(), f.secretsCommand())
	return cmd
}

const hostUsage = "a DNS `name` or IP address that clients dial (repeat, or separate with commas)"

func (f *certsFlags) initCommand() *cobra.Command {
	cmd := f.withIssueStep(&cobra.Command{
		Use:     "init --host NAME",
		Short:   "Make a server CA, a client CA and the server's certificate",
		Example: "  allocctl certs init --host allocator.example.com --host 203.0.113.7",
		Args:    cobra.NoArgs,
	}, func(_ []string, notAfter time.Time) ([]certdir.File, error) {
		if len(f.hosts) == 0 {
			return nil, errors.New("give --host with each DNS name or IP address that clients will dial")
		}
		return f.dir.Init(f.hosts, notAfter)
	})
	cmd.Flags().StringSliceVar(&f.hosts, "host", nil, hostUsage)
	return cmd
}

func (f *certsFlags) serverCommand() *cobra.Command {
	cmd := f.withIssueStep(&cobra.Command{
		Use:     "server",
		Short:   "Renew the server's certificate, or change its names",
		Example: "  allocctl certs server --force\n  allocctl certs server --force --host allocator.example.com --host 203.0.113.8",
		Args:    cobra.NoArgs,
	}, func(_ []string, notAfter time.Time) ([]certdir.File, error) {
		return f.dir.IssueServer(f.hosts, notAfter)
	})
	cmd.Flags().StringSliceVar(&f.hosts, "host", nil, hostUsage+" (default: the present ones)")
	cmd.Flags().BoolVar(&f.force, "force", false, "replace the present certificate")
	return cmd
}

func (f *certsFlags) clientCommand() *cobra.Command {
	cmd := f.withIssueStep(&cobra.Command{
		Use:     "client NAME",
		Short:   "Make or renew one client's certificate, and add it to client-ca",
		Example: "  allocctl certs client matchmaker\n  allocctl certs client matchmaker --force --days 90",
		Args:    oneName,
	}, func(args []string, notAfter time.Time) ([]certdir.File, error) {
		return f.dir.IssueClient(args[0], notAfter)
	})
	cmd.Flags().BoolVar(&f.force, "force", false, `replace the present certificate, which is accepted until "revoke --old"`)
	return cmd
}

// issueFunc returns the files of new certificates.
type issueFunc func(args []string, notAfter time.Time) ([]certdir.File, error)

// withIssueStep makes cmd write what issue returns, and gives it --days.
func (f *certsFlags) withIssueStep(cmd *cobra.Command, issue issueFunc) *cobra.Command {
	cmd.Flags().IntVar(&f.days, "days", 365, "how long the certificate is valid")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if f.days < 1 || f.days > 3650 {
			return errors.New("--days must be from 1 to 3650")
		}
		files, err := issue(args, time.Now().AddDate(0, 0, f.days))
		if err != nil {
			return err
		}
		return f.write(cmd, files...)
	}
	return cmd
}

func (f *certsFlags) revokeCommand() *cobra.Command {
	var onlyOld bool
	cmd := &cobra.Command{
		Use:     "revoke NAME",
		Short:   "Shut a client out, by deleting its file from client-ca",
		Example: "  allocctl certs revoke matchmaker\n  allocctl certs revoke matchmaker --old",
		Args:    oneName,
		RunE: func(cmd *cobra.Command, args []string) error {
			if onlyOld {
				entry, err := f.dir.RevokeOld(args[0])
				if err != nil {
					return err
				}
				f.force = true
				return f.write(cmd, entry)
			}
			deleted, err := f.dir.Revoke(args[0])
			if err != nil {
				return err
			}
			f.out.show(changes{Deleted: []string{deleted}})
			return nil
		},
	}
	cmd.Flags().BoolVar(&onlyOld, "old", false, "keep its newest certificate, to finish a renewal")
	return cmd
}

func oneName(cmd *cobra.Command, args []string) error {
	if len(args) != 1 {
		return fmt.Errorf("give one name, as in: %s", cmd.UseLine())
	}
	return nil
}

func (f *certsFlags) write(cmd *cobra.Command, files ...certdir.File) error {
	if err := writeFiles(cmd, f.force, files...); err != nil {
		return err
	}
	var c changes
	for _, file := range files {
		c.Written = append(c.Written, file.Path)
	}
	f.out.show(c)
	return nil
}

func writeFiles(cmd *cobra.Command, force bool, files ...certdir.File) error {
	err := certdir.Write(force, files...)
	switch {
	case !errors.Is(err, fs.ErrExist):
		return err
	case cmd.Flag("force") == nil:
		return fmt.Errorf("%w; new CAs would cut off every client, so give another --dir", err)
	default:
		return fmt.Errorf("%w; give --force to replace it", err)
	}
}

type changes struct {
	Written []string `json:"written,omitempty"`
	Deleted []string `json:"deleted,omitempty"`
}

func (c changes) text(out *output) {
	for _, path := range c.Written {
		out.line("wrote %s", path)
	}
	for _, path := range c.Deleted {
		out.line("deleted %s", path)
	}
}
