package rotation

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/livecert/livecert/cmd/livecert/internal/command"
)

const statusHelp = `Show how far the rotator's CA has come, what it waits for, and which other CAs
are trusted for its server. It only reads, and prints no key.

It exits with 1 if a step is overdue, a bundle is behind or the Secret is damaged.
It exits with 2 if none of these was found but something could not be read, the
Secret is not a rotator's or the usage is wrong. Otherwise it exits with 0.

A rotation is overdue after three times its waits plus a minute. A renewal, the
start of a rotation and a request that could start are overdue after a minute.

-o json and -o yaml print these fields, and leave out the lists that are empty:
  status              ok, problem or unchecked; problems and unchecked list the causes
  secret, phase, since, generation, emergency
  settle, overlap     the waits; assumed is set if the Secret does not record them
  certificates        role, sha256, subject, issuer, names, notBefore, notAfter
                      (role: signer, next, previous, unrelated, cross or leaf)
  next                step (stage, promote, prune or renew), at, overdue, waitsFor
  requests            annotation, value, since, queued
  unknownAnnotations  the livecert/ annotations that mean nothing
  targets             object, behind, and the fingerprints that it lacks or keeps
  otherCAs            sha256, subject, notAfter, objects
  unverified          the APIServices that accept any certificate for the server
  events              the replicas' last ten: time, type, reason, message, count`

// Status returns the subcommand.
func Status() *cobra.Command {
	return newStatus(time.Now)
}

func newStatus(now func() time.Time) *cobra.Command {
	var flags clusterFlags
	var output command.Format
	cmd := &cobra.Command{
		Use:     "status SECRET",
		Short:   "Show how far the rotator's CA has come, and what it waits for",
		Long:    statusHelp,
		Example: "  livecert status webhook-tls -n shop",
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx := cmd.Context()
			c, err := flags.connect(ctx, args, now)
			if err != nil {
				return err
			}
			seen, err := c.readSecret(ctx)
			if err != nil {
				return err
			}
			r, err := c.search(ctx, seen)
			if err != nil {
				return err
			}
			return output.Print(cmd.OutOrStdout(), r)
		},
	}
	output.Bind(cmd)
	flags.bind(cmd)
	return cmd
}
