package rotation

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// minCheckpointInterval is the shortest life in which a pod helps a rotation along.
const minCheckpointInterval = 250 * time.Millisecond

// A checkpoint says how long some facts had lasted, so that a wait outlasts the
// replica that began it. It holds durations and no dates: whoever reads it does
// so later than it was written, whatever their clocks say.
type checkpoint map[string]metav1.Duration

// waited is [Memory.lasted] for the waits that the next replica may resume.
func (d *decision) waited(f fact, least time.Duration) bool {
	held, ok := d.memory.held[f]
	if ok {
		d.waits = append(d.waits, f)
		d.waiting = d.waiting || held < least
	}
	return ok && held >= least
}

// checkpointKey changes with each write to an object that f rests on, because f
// may have been false for a while, seen only by a replica that has gone.
func (d *decision) checkpointKey(f fact) string {
	parts := []string{d.state.Epoch, f.of, f.in}
	if writes, ok := d.lastWritesTo(f.in); ok {
		parts = append(parts, writes)
	}
	for i, extra := range d.view.Extras {
		restsOnIt := f.in == d.extraName(i) || f.kind == previousUnused || f.kind == orphanSuperseded
		if restsOnIt && extra.Object != nil {
			parts = append(parts, extra.Object.ResourceVersion)
		}
	}
	digest := sha256.Sum256([]byte(strings.Join(parts, " ")))
	return fmt.Sprintf("%s/%x", f.kind, digest[:8])
}

func (d *decision) lastWritesTo(target string) (writes string, exists bool) {
	if d.lastWrites == nil {
		d.lastWrites = make(map[string]string, len(d.targets))
		for _, t := range d.targets {
			if t.Object != nil {
				d.lastWrites[t.Spec.String()] = cmp.Or(t.Object.LastWrites, t.Object.ResourceVersion)
			}
		}
	}
	writes, exists = d.lastWrites[target]
	return writes, exists
}

// checkpointed returns how long f has lasted at least, by the Secret's account.
func (d *decision) checkpointed(f fact) time.Duration {
	if d.state == nil || len(d.view.Main.checkpoint) == 0 {
		return 0
	}
	return d.view.Main.checkpoint[d.checkpointKey(f)].Duration
}

// A checkpointTimer says when a replica writes a checkpoint.
type checkpointTimer struct {
	started   bool
	startedAt time.Duration
	// joined and epoch are where the Secret stood when the replica started.
	joined Progress
	epoch  string
	// last is the stored checkpoint, which was first seen at lastAt.
	last   []byte
	lastAt time.Duration
}

func (t *checkpointTimer) observe(main *Stored, now time.Duration) {
	if !t.started {
		*t = checkpointTimer{started: true, startedAt: now, joined: main.Progress(), epoch: main.history.Epoch, lastAt: now}
	}
	if main.Object != nil && !bytes.Equal(t.last, main.Object.Data[keyCheckpoint]) {
		t.last, t.lastAt = main.Object.Data[keyCheckpoint], now
	}
}

// planCheckpoint saves the waits that this decision asked about. Only a replica
// that started during this phase does so, so that a rotation without restarts
// costs no writes. It saves each time its age has doubled, which loses at most
// half of its life.
func (d *decision) planCheckpoint() {
	timer, main := &d.memory.timer, d.view.Main
	startedInThisPhase := timer.joined == main.Progress() && timer.epoch == d.state.Epoch
	if !d.waiting || !startedInThisPhase || d.plan.Main != nil {
		return
	}
	if interval := max(minCheckpointInterval, timer.lastAt-timer.startedAt); d.now.Mono-timer.lastAt < interval {
		d.plan.Recheck = d.plan.Recheck || interval < 2*time.Second
		return
	}
	saved := checkpoint{}
	for _, f := range d.waits {
		saved[d.checkpointKey(f)] = metav1.Duration{Duration: d.memory.held[f].Truncate(time.Millisecond)}
	}
	d.plan.Main = &SecretWrite{Notice: Notice{ReasonCheckpoint, "Saved the rotation's progress"}, Build: func() (*corev1.Secret, error) {
		data, err := json.Marshal(saved)
		if err != nil {
			return nil, fmt.Errorf("encode %s: %w", keyCheckpoint, err)
		}
		return d.secretWith(d.Main.Secret, main.Object, map[string][]byte{keyCheckpoint: data}), nil
	}}
}
