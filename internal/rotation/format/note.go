package format

import (
	"encoding/json"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/livecert/livecert/provider"
)

// A scheduleNote is the value of scheduleAnnotation. It tells the command, which lacks
// the replicas' options, what is due when. No replica decides anything by it.
type scheduleNote struct {
	// Since is when the phase began. It holds only for this Generation and Phase,
	// because a release that does not know the note leaves it behind.
	Generation int            `json:"generation"`
	Phase      provider.Phase `json:"phase"`
	Since      time.Time      `json:"since,omitzero"`

	CALifetime   metav1.Duration `json:"caLifetime"`
	LeafLifetime metav1.Duration `json:"leafLifetime"`
	// Settle is the length of each wait during an emergency, which may exceed the option.
	Settle  metav1.Duration `json:"settle"`
	Overlap metav1.Duration `json:"overlap"`
}

func readScheduleNote(secret *corev1.Secret) (note scheduleNote, found bool) {
	note = decodeOrZero[scheduleNote]([]byte(secret.Annotations[scheduleAnnotation]))
	if note.CALifetime.Duration <= 0 {
		return scheduleNote{}, false
	}
	return note, true
}

func (n scheduleNote) describes(s *State) bool {
	return n.Generation == s.Generation && n.Phase == s.Phase()
}

func (n scheduleNote) durations() Durations {
	return Durations{
		CALifetime:   n.CALifetime.Duration,
		LeafLifetime: n.LeafLifetime.Duration,
		Settle:       n.Settle.Duration,
		Overlap:      n.Overlap.Duration,
	}
}

// Annotate notes the schedule on secret, which is about to be stored with the state
// next. The state before it may be nil.
func (c Schedule) Annotate(secret *corev1.Secret, before, next *State, now time.Time) {
	note := scheduleNote{
		Generation:   next.Generation,
		Phase:        next.Phase(),
		CALifetime:   metav1.Duration{Duration: c.CALifetime},
		LeafLifetime: metav1.Duration{Duration: c.LeafLifetime},
		Settle:       metav1.Duration{Duration: c.Settle},
		Overlap:      metav1.Duration{Duration: c.Overlap},
	}
	if next.Emergency {
		note.Settle.Duration = c.emergencyWait()
	}
	last, _ := readScheduleNote(secret)
	switch {
	case before == nil || !note.describes(before):
		note.Since = now.UTC().Truncate(time.Second)
	case last.describes(next):
		note.Since = last.Since
	}
	text, _ := json.Marshal(note) // Only a year past 9999 fails.
	metav1.SetMetaDataAnnotation(&secret.ObjectMeta, scheduleAnnotation, string(text))
}
