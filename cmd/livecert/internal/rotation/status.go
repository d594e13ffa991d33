package rotation

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/pflag"

	"github.com/livecert/livecert/cmd/livecert/internal/command"
	"github.com/livecert/livecert/internal/rotation"
)

const statusUsage = `Usage:
  %[1]s status SECRET [-n NAMESPACE] [-o json]

It only reads, and prints no key. It exits with 1 if a step is overdue, a target
is behind or the Secret is damaged, with 2 if none is but something could not be
read or the usage is wrong, and otherwise with 0.
`

// attempts bounds how often a report is begun again because the Secret has moved on.
const attempts = 3

// Status returns the subcommand.
func Status() command.Command { return statusAt(time.Now) }

func statusAt(now func() time.Time) command.Command {
	return command.Command{
		Name: "status", Summary: "Show how far the rotator's CA has come, and what it waits for.", Usage: statusUsage,
		Bind: func(flags *pflag.FlagSet) command.Run {
			var where location
			output := flags.StringP("output", "o", "table", "`format`: table or json")
			where.bind(flags)
			return func(ctx context.Context, in command.Invocation) (int, error) {
				if *output != "table" && *output != "json" {
					return 0, command.UsageError{Err: fmt.Errorf("unknown output format %q", *output)}
				}
				c, err := where.connect(ctx, in.Args)
				if err != nil {
					return 0, err
				}
				r, err := c.report(ctx, now)
				if err != nil {
					return 0, err
				}
				text := r.text()
				if *output == "json" {
					text = command.JSON(r)
				}
				_, err = io.WriteString(in.Stdout, command.Printable(text))
				return r.exitCode(), err
			}
		},
	}
}

// report does not call a target behind for having followed a step that the
// Secret took between the two reads.
func (c *cluster) report(ctx context.Context, now func() time.Time) (r *report, err error) {
	var version string
	for range attempts {
		secret, in, err := c.inspect(ctx, now())
		switch {
		case errors.Is(err, rotation.ErrDamaged):
			r = &report{Secret: c.secret.String(), Problems: []string{err.Error()}, now: now()}
			events, err := c.events(ctx)
			r.finish(secret, events, err)
			return r, nil
		case err != nil:
			return nil, err
		case secret.ResourceVersion == version:
			return r, nil
		}
		holders, failures := c.holders(ctx, in)
		events, err := c.events(ctx)
		r, version = newReport(secret, in, holders, events, now()), secret.ResourceVersion
		if r.finish(secret, events, append(failures, err)...); len(r.behind()) == 0 {
			break
		}
	}
	return r, nil
}
