package target_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/livecert/livecert/internal/kube/target"
)

// revisions reads "a1 b2" as version 1 of a and version 2 of b.
func revisions(text string) (all []*target.Revision) {
	for word := range strings.FieldsSeq(text) {
		all = append(all, &target.Revision{ObjectMeta: metav1.ObjectMeta{Name: word[:1], ResourceVersion: word[1:]}})
	}
	return all
}

func TestAdvanceNeverGoesBack(t *testing.T) {
	const inDoubt = "in doubt"
	for name, c := range map[string]struct{ held, before, now, want string }{
		"a change":                          {"a1 b1", "a1 b1", "a1 b2", "a1 b2"},
		"one comes and one goes":            {"a1 b1", "a1 b1", "b1 c1", "b1 c1"},
		"the watch's first list":            {"a1", "", "a1 b1", "a1 b1"},
		"a read is ahead":                   {"a3 b1", "a1 b1", "a1 b2", "a3 b2"},
		"the watch catches up":              {"a3", "a1", "a3", "a3"},
		"a read saw it go first":            {"b1", "a1 b1", "a1 b2", "b2"},
		"before or after the read":          {"a3", "a1", "a2", inDoubt},
		"changed before it went, or back":   {"", "a1", "a2", inDoubt},
		"not seen yet, or come and gone":    {"a1", "", "b1", inDoubt},
		"gone before or after the one read": {"a3", "a1", "", inDoubt},
	} {
		next, ok := target.Advance(revisions(c.held), revisions(c.before), revisions(c.now))
		if assert.Equal(t, c.want != inDoubt, ok, name); !ok {
			c.want = c.held
		}
		assert.Equal(t, revisions(c.want), next, name)
	}
}
