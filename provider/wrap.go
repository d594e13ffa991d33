package provider

import (
	"context"
	"sync"
	"time"

	"github.com/livecert/livecert/internal/engine/serving"
)

// Other packages of this module reach wrap through internal/engine. Exporting it
// would put internal types in the API.
func init() { serving.Wrap = wrap }

// wrap returns a provider that serves what decide makes of p, and that calls run
// once it is started. Changed on the notifier has it decide again.
func wrap(
	p CertificateProvider,
	opts Options,
	decide func(source serving.Set, now time.Time) (serving.Set, []Condition, []Verdict, time.Time),
	run func(context.Context, *sync.WaitGroup),
) (CertificateProvider, Notifier) {
	e := newEngine(engineConfig{
		decide: func(children []*result, now time.Time) (result, time.Time) {
			set, conditions, verdicts, recheck := decide(children[0].Set, now)
			return result{Set: set, conditions: conditions, verdicts: verdicts}, recheck
		},
		children: []childConfig{{provider: p}},
		run:      run,
		logger:   opts.Logger,
		onError:  opts.OnError,
	})
	return e, engineNotifier{e}
}

type engineNotifier struct{ engine *engine }

func (n engineNotifier) Changed()         { n.engine.refresh() }
func (n engineNotifier) Watching()        { n.engine.reportWatch(nil) }
func (n engineNotifier) Failed(err error) { n.engine.reportWatch(err) }
