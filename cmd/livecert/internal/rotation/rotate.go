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

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"

	"github.com/livecert/livecert/cmd/livecert/internal/command"
	"github.com/livecert/livecert/internal/rotation"
)

const rotateUsage = `Usage:
  %[1]s rotate SECRET [-n NAMESPACE] [--emergency] [--wait [--timeout 5m]]

The replicas do the rotation, so it goes on whatever becomes of this command.
It exits with 0 once the request is made or, with --wait, once the old CA is gone
from the bundles; with 1 if it gives up waiting; with 2 if it made no request or
cannot see the outcome; and with 130 if it is interrupted.
`

const (
	exitInterrupted = 130
	// fieldManager is not the replicas', so that the Secret shows when the request was made.
	fieldManager = "livecert-rotate"
)

type rotateOptions struct {
	location
	emergency, wait bool
	timeout         time.Duration
	patience        patience
}

// Rotate returns the subcommand.
func Rotate() command.Command {
	return rotateWith(patience{late: 3 * time.Second, stuck: 5 * time.Minute})
}

func rotateWith(p patience) command.Command {
	return command.Command{
		Name: "rotate", Summary: "Ask the rotator for a new CA, and follow the rotation.", Usage: rotateUsage,
		Bind: func(flags *pflag.FlagSet) command.Run {
			o := rotateOptions{patience: p}
			flags.BoolVar(&o.emergency, "emergency", false, "for a leaked key: start at once, and drop the old CA without the usual overlap")
			flags.BoolVar(&o.wait, "wait", false, "print each phase, until the old CA is gone from the bundles")
			flags.DurationVar(&o.timeout, "timeout", 0, "limit for --wait; otherwise it waits until the rotation is overdue and has stood still for 5m")
			o.bind(flags)
			return func(ctx context.Context, in command.Invocation) (int, error) {
				switch {
				case flags.Changed("timeout") && !o.wait:
					return 0, command.UsageError{Err: errors.New("--timeout needs --wait")}
				case o.timeout < 0:
					return 0, command.UsageError{Err: errors.New("--timeout is negative")}
				}
				return o.run(ctx, in)
			}
		},
	}
}

func (o *rotateOptions) run(ctx context.Context, in command.Invocation) (int, error) {
	c, err := o.connect(ctx, in.Args)
	if err != nil {
		return 0, err
	}
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	key, what := rotation.RotateAnnotation, "a rotation"
	if o.emergency {
		key, what = rotation.RotateEmergencyAnnotation, "an emergency rotation"
	}
	secret, state, err := c.request(ctx, key)
	if err != nil {
		return 0, err
	}

	w := newWaiter(c, key, state, o.patience, in)
	w.say("requested", fmt.Sprintf("%s of secret %s", what, c.secret))
	for _, unknown := range rotation.UnknownAnnotations(secret.Annotations) {
		w.say("warning", unknownAnnotation(unknown))
	}
	if isQueued(state, key) {
		w.say("queued", fmt.Sprintf("no replica takes it up until the rotation in progress, now %s, has ended; --emergency would not wait", state.Phase()))
	}
	if !o.wait {
		w.sayHowToFollow()
		return command.ExitOK, nil
	}
	return w.wait(ctx, secret, o.timeout)
}

// request annotates only the version of the Secret that it found to be the
// rotator's, and returns the Secret as it was then stored.
func (c *cluster) request(ctx context.Context, key string) (secret *corev1.Secret, state *rotation.Inspection, err error) {
	err = retry.RetryOnConflict(retry.DefaultRetry, func() error {
		now := time.Now()
		if secret, _, err = c.inspect(ctx, now); err != nil {
			return fmt.Errorf("no rotation was requested: %w", err)
		}
		patch, _ := json.Marshal(metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{ // Strings always encode.
			ResourceVersion: secret.ResourceVersion,
			Annotations:     map[string]string{key: now.UTC().Format(time.RFC3339Nano)},
		}})
		secret, err = c.typed.CoreV1().Secrets(c.secret.Namespace).Patch(ctx, c.secret.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: fieldManager})
		if err != nil {
			return fmt.Errorf("annotate secret %s: %w", c.secret, err)
		}
		state, err = c.read(secret, now)
		return err
	})
	return secret, state, err
}
