package rotation_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/livecert/livecert/internal/rotation/format"
)

func TestNamesAreAddedAndOnlyARequestResetsThem(t *testing.T) {
	w, old := started(t, newConfig(1))
	c := newConfig(1)
	c.Main.Hosts = []string{host, "added.example", "192.0.2.1"}
	newer := w.replica(c)
	newer.look()
	require.False(t, newer.ready())
	require.Equal(t, reasons{issued}, w.after(0, old, newer))

	w.after(250*day, old)
	require.Contains(t, w.after(old.config.Settle, old), promoted)
	require.Equal(t, []string{host, "added.example"}, old.leaf().Cert().DNSNames)
	require.NoError(t, old.leaf().Cert().VerifyHostname("192.0.2.1"))
	w.after(old.config.Overlap, old, newer)

	w.annotate(format.RotateAnnotation, "1")
	w.sync(old, newer)
	w.after(old.config.Settle, old)
	require.Equal(t, []string{host}, old.leaf().Cert().DNSNames)
	addBack := newer.look()
	require.NoError(t, newer.leaf().Cert().VerifyHostname("added.example"), "it must not drop its own name meanwhile")
	require.Len(t, addBack, 1)
}

func TestDeletionKeepsStoredNames(t *testing.T) {
	ca := caLasting(day, 3650*day)
	w, r := inherited(t, foreignData(ca, ca.Leaf(host, extraHost), true))
	w.sync(r)
	delete(w.secrets, mainName)
	w.sync(r)
	w.after(time.Second, r)
	require.Contains(t, w.after(r.config.Settle, r), promoted)
	require.NoError(t, r.leaf().Cert().VerifyHostname(extraHost))
}

func TestNotReadyWithSomeoneElsesNames(t *testing.T) {
	ca := caLasting(day, 3650*day)
	data := foreignData(ca, ca.Leaf("old.example"), true)

	w, r := inherited(t, data)
	w.annotate(takeOver, "true")
	w.denied[mainName] = true
	w.sync(r)
	require.ErrorContains(t, r.memory.Served().NotReady, "names")
	w.denied[mainName] = false
	w.sync(r)
	require.True(t, r.ready())

	w, r = inherited(t, data)
	w.annotate(takeOver, "true")
	w.edit(mainName, func(s *corev1.Secret) { s.Immutable = ptr.To(true) })
	w.sync(r)
	require.ErrorContains(t, r.memory.Served().NotReady, "names")
	r.config.Main.Hosts = append(r.config.Main.Hosts, "old.example")
	w.sync(r)
	require.ErrorContains(t, r.memory.Served().NotReady, "names", "the target does not call that one")
	w.targets[0].object.Bundles[0].Host = "old.example"
	w.sync(r)
	require.True(t, r.ready(), "a refused Secret will never get the rest")
}
