package rotation

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"

	"github.com/livecert/livecert/cmd/livecert/internal/command"
	"github.com/livecert/livecert/internal/kube/inject"
	"github.com/livecert/livecert/internal/rotation/format"
)

const rotateHelp = `Ask the rotator for a new CA, and follow the rotation.

The command only annotates the Secret. The replicas do the rotation, so it goes on
whatever becomes of the command. The new certificate has only the configured names.

It exits with 0 once the request is made or, with --wait, once the old CA is gone
from the bundles; with 1 if it gives up waiting or the request is removed; with 2
if it made no request or cannot see the outcome; and with 130 if it is interrupted.`

const rotateExample = `  livecert rotate webhook-tls -n shop --wait
  livecert rotate webhook-tls -n shop --emergency --wait -A   # after a key has leaked`

const (
	exitInterrupted = 130
	// fieldManager differs from the replicas', so that the Secret's managed
	// fields show when the request was made.
	fieldManager = "livecert-rotate"
)

type rotateOptions struct {
	clusterFlags
	emergency bool
	wait      bool
	timeout   time.Duration
	intervals intervals
	now       func() time.Time
}

// Rotate returns the subcommand.
func Rotate() *cobra.Command {
	return newRotate(time.Now, intervals{poll: 500 * time.Millisecond, explain: 3 * time.Second, giveUp: 5 * time.Minute})
}

func newRotate(now func() time.Time, intervals intervals) *cobra.Command {
	o := rotateOptions{intervals: intervals, now: now}
	cmd := &cobra.Command{
		Use:     "rotate SECRET",
		Short:   "Ask the rotator for a new CA, and follow the rotation",
		Long:    rotateHelp,
		Example: rotateExample,
		RunE:    o.run,
	}
	flags := cmd.Flags()
	flags.BoolVar(&o.emergency, "emergency", false, "for a leaked key: start at once, and drop the old CA without the usual overlap")
	flags.BoolVar(&o.wait, "wait", false, "print each phase, until the old CA is gone from the bundles")
	flags.DurationVar(&o.timeout, "timeout", 0, "limit for --wait; otherwise it waits until the rotation is overdue and has stood still for 5m")
	o.bind(cmd)
	return cmd
}

func (o *rotateOptions) run(cmd *cobra.Command, args []string) error {
	if cmd.Flags().Changed("timeout") && !o.wait {
		return command.UsageError{Err: errors.New("--timeout needs --wait")}
	}
	if o.timeout < 0 {
		return command.UsageError{Err: errors.New("--timeout is negative")}
	}
	c, err := o.connect(cmd.Context(), args, o.now)
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	annotation := format.RotateAnnotation
	what := "a rotation"
	if o.emergency {
		annotation = format.RotateEmergencyAnnotation
		what = "an emergency rotation"
	}
	seen, err := c.request(ctx, annotation)
	if err != nil {
		return err
	}
	requested := newReport(seen)
	out := newProgress(cmd, c.secret)
	out.say("requested", fmt.Sprintf("%s of secret %s", what, c.secret))
	for _, unknown := range requested.UnknownAnnotations {
		out.say("warning", describeUnknownAnnotation(unknown))
	}
	if request := requested.request(annotation); request != nil && request.Queued {
		out.say("queued", fmt.Sprintf("no replica takes it up until the rotation in progress, now %s, has ended; --emergency would not wait", requested.Phase))
	}
	if o.wait {
		return newWaiter(c, annotation, requested, o.intervals, out).wait(ctx, o.timeout)
	}

	// The request stands whatever the search finds, so its failure is only a warning.
	if r, err := c.search(ctx, seen); err != nil {
		out.warn(err)
	} else {
		out.warn(r.seen.listErrs...)
		out.warnOfOtherTrust(r)
	}
	out.sayHowToFollow()
	return nil
}

// request annotates the Secret, and returns it as it was then stored.
func (c *cluster) request(ctx context.Context, annotation string) (stored observation, err error) {
	// The result of RetryOnConflict is of no use, since it is nil after a timeout.
	_ = retry.RetryOnConflict(retry.DefaultRetry, func() error {
		stored, err = c.annotate(ctx, annotation)
		return err
	})
	return stored, err
}

// annotate patches only the version of the Secret that it found to be the rotator's.
func (c *cluster) annotate(ctx context.Context, annotation string) (observation, error) {
	seen, err := c.readSecret(ctx)
	if err == nil {
		err = seen.damage
	}
	if err != nil {
		return observation{}, fmt.Errorf("no rotation was requested: %w", err)
	}
	patch, err := json.Marshal(metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{
		ResourceVersion: seen.secret.ResourceVersion,
		Annotations:     map[string]string{annotation: seen.at.UTC().Format(time.RFC3339Nano)},
	}})
	if err != nil {
		return observation{}, err
	}
	opts := metav1.PatchOptions{FieldManager: fieldManager}
	secret, err := c.typed.CoreV1().Secrets(c.secret.Namespace).Patch(ctx, c.secret.Name, types.MergePatchType, patch, opts)
	if err != nil {
		// An admission policy that refuses the patch may quote the Secret's keys.
		return observation{}, fmt.Errorf("annotate secret %s: %w", c.secret, inject.Reportable(err))
	}
	stored, err := c.inspect(secret)
	if err != nil {
		return observation{}, err
	}
	return stored, stored.damage
}
