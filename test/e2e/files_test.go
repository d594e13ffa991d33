package e2e_test

import (
	"testing"
	"time"

	"github.com/livecert/livecert/internal/testing/testcerts"
)

// pollCalls take longer than the ten seconds after which either watcher reads
// its files unprompted, so a bad pair has been read by the time that they end.
const pollCalls = int(11 * time.Second / callPause)

// Both watchers get the same updates of a real Secret volume.
func TestWatcher(t *testing.T) {
	scenario(t)
	for _, source := range []string{"drop-in", "upstream"} {
		t.Run(source, func(t *testing.T) {
			t.Parallel()
			ca := testcerts.NewCA("ca")
			o := newOperator(t, server)
			o.mountSecret()
			o.installWithFiles(ca, "--cert-source="+source)
			load := o.startLoad()
			renew := func() {
				leaf := ca.Leaf(o.host())
				o.deliver(ca, leaf)
				load.awaitServed(leaf.X509)
			}

			renew()
			load.noneFailed("a renewal")

			mismatched := ca.Leaf(o.host())
			mismatched.Key = testcerts.NewKey(testcerts.ECDSA)
			o.deliver(ca, mismatched)
			load.awaitCalls(pollCalls)
			o.awaitLogged("does not match")
			renew()
			load.noneFailed("a wrong key")

			expired := ca.Issue(testcerts.Spec{Hosts: []string{o.host()}, NotAfter: time.Now().Add(-10 * time.Minute)})
			o.deliver(ca, expired)
			load.awaitCalls(pollCalls)
			renew()
			if source == "upstream" {
				load.someFailed("an expired renewal", "certificate has expired")
				return
			}
			o.awaitLogged("expired")
			load.noneFailed("an expired renewal")
		})
	}
}
