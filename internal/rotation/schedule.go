package rotation

import (
	"cmp"
	"encoding/json"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/livecert/livecert/provider"
)

// scheduleAnnotation holds a scheduleNote.
const scheduleAnnotation = annotationPrefix + "schedule"

// A scheduleNote tells a reader who lacks the replicas' options what is due when.
// It rides on writes that are made anyway, and no replica decides anything by it.
type scheduleNote struct {
	// Since holds only for this Generation and Phase, since a release that does
	// not know the note leaves it behind.
	Generation int            `json:"generation"`
	Phase      provider.Phase `json:"phase"`
	Since      time.Time      `json:"since,omitzero"`

	CALifetime   metav1.Duration `json:"caLifetime"`
	LeafLifetime metav1.Duration `json:"leafLifetime"`
	Settle       metav1.Duration `json:"settle"`
	Overlap      metav1.Duration `json:"overlap"`
}

func readScheduleNote(secret *corev1.Secret) (note scheduleNote, found bool) {
	if json.Unmarshal([]byte(secret.Annotations[scheduleAnnotation]), &note) != nil || note.CALifetime.Duration <= 0 {
		return scheduleNote{}, false
	}
	return note, true
}

func (n scheduleNote) describes(s *State) bool {
	return n.Generation == s.Generation && n.Phase == s.Phase()
}

// noteSchedule annotates secret, which is about to be stored with the state s.
func (d *decision) noteSchedule(secret *corev1.Secret, s *State) *corev1.Secret {
	note := scheduleNote{
		Generation: s.Generation, Phase: s.Phase(),
		CALifetime: metav1.Duration{Duration: d.CALifetime}, LeafLifetime: metav1.Duration{Duration: d.LeafLifetime},
		Settle: metav1.Duration{Duration: d.Settle}, Overlap: metav1.Duration{Duration: d.Overlap},
	}
	if s.Emergency {
		note.Settle.Duration = d.emergencyWait()
	}
	known := d.knownState()
	if last, _ := readScheduleNote(secret); known == nil || !note.describes(known) {
		note.Since = d.now.Wall.UTC().Truncate(time.Second)
	} else if last.describes(s) {
		note.Since = last.Since
	}
	text, _ := json.Marshal(note) // Only a year past 9999 fails.
	metav1.SetMetaDataAnnotation(&secret.ObjectMeta, scheduleAnnotation, string(text))
	return secret
}

// DefaultDurations fills in those that are zero.
func (c *Config) DefaultDurations() {
	c.CALifetime = cmp.Or(c.CALifetime, 365*day)
	c.LeafLifetime = cmp.Or(c.LeafLifetime, min(30*day, max(c.CALifetime/12, 3*time.Second)))
	c.Settle = cmp.Or(c.Settle, min(10*time.Second, c.CALifetime/30))
	c.Overlap = cmp.Or(c.Overlap, min(time.Hour, c.CALifetime/6))
}

// emergencyWait is the length of each wait of an emergency. Extra certificates
// exist to be mounted, so their pods must have had time to get the new ones.
func (c *Config) emergencyWait() time.Duration {
	if len(c.Extras) == 0 {
		return c.Settle
	}
	return max(c.Settle, min(kubeletSync, c.Overlap))
}

// promotionWait is how long a staged CA is published, unless there is cause to hurry.
func (d *decision) promotionWait(s *State) time.Duration {
	if s.Emergency {
		return d.emergencyWait()
	}
	if d.willCrossSign(s) {
		return d.Settle
	}
	// Clients that mount ca.crt get it late, and nothing bridges the gap.
	return max(d.Settle, d.Overlap)
}
