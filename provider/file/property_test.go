package file_test

import (
	"context"
	"crypto/ecdsa"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/testfs"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/provider/file"
)

func sizeFromEnv(t *testing.T, name string, fallback int) int {
	t.Helper()
	text := os.Getenv(name)
	if text == "" {
		return fallback
	}
	size, err := strconv.Atoi(text)
	require.NoError(t, err, name)
	require.Positive(t, size, name)
	return size
}

// The kernel is the model: whatever pair plain reads of the paths find after
// random operations must come into service, with no timer to help.
func TestAnySequenceOfOperationsEndsOnTheLastValidPair(t *testing.T) {
	requireLinux(t)
	for seed := range sizeFromEnv(t, "LIVECERT_PROPERTY_SEEDS", 20) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			w := newWorld(t, seed)
			opts := only(pairIn(w.path(liveDir)))
			opts.WriteGrace = off
			r := running(t, opts)
			published := recordSnapshots(t, r)

			// A read that is under way may have seen any state since the last renewal began.
			oldest, renewals := 0, 0
			for range 60 {
				issued, began := len(w.certs), len(w.states)-1
				for range 1 + w.random.IntN(3) {
					w.operate()
				}
				want := w.state().valid()
				if want == nil {
					require.True(t, couldBeReadFrom(w.states[oldest:], r.await("an error", loadFailed)), "an older pair came back")
					continue
				}
				r.awaitServed(want)
				if slices.Contains(w.certs[issued:], want) {
					oldest, renewals = began, renewals+1
				}
				if w.random.IntN(4) == 0 {
					r.settle()
				}
			}
			assert.Positive(t, renewals, "the sequence tested nothing")
			for _, s := range published() {
				require.Len(t, s.Certificates, 1)
				require.True(t, w.issued(s.Certificates[0]), "an invalid pair was in service")
			}
		})
	}
}

// Only what changed is read again, while links make the pairs share files and
// directories in every way.
func TestAnySequenceOfOperationsReachesEveryPair(t *testing.T) {
	requireLinux(t)
	for seed := range sizeFromEnv(t, "LIVECERT_PROPERTY_SEEDS", 20) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			w := newWorld(t, seed)
			opts := file.Options{AllowMissing: true, WriteGrace: off}
			for _, dir := range []string{liveDir, "live/z", "x/tls", "x/z", "y/tls", "y/z"} {
				opts.Pairs = append(opts.Pairs, pairIn(w.path(dir)))
			}
			r := running(t, opts)
			for range 40 {
				for range 1 + w.random.IntN(3) {
					w.operate()
				}
				for _, pair := range opts.Pairs {
					if want := w.stateOf(pair).valid(); want != nil {
						r.await(pair.Cert, func(s *provider.Snapshot) bool {
							return slices.ContainsFunc(s.Certificates, func(c provider.Certificate) bool { return c.Source == pair.Cert && sameChain(c, want) })
						})
					}
				}
			}
			assert.NoError(t, r.Snapshot().LastWatchErr)
		})
	}
}

func recordSnapshots(t *testing.T, p provider.CertificateProvider) (stop func() []*provider.Snapshot) {
	var all []*provider.Snapshot
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		for ctx.Err() == nil {
			s := p.Snapshot()
			all = append(all, s)
			select {
			case <-s.Changed():
			case <-ctx.Done():
			}
		}
	}()
	return func() []*provider.Snapshot { cancel(); <-done; return all }
}

// A state says whose whole chain and whose whole key the paths lead to, if anyone's.
type state struct{ cert, key *testcerts.Cert }

func (s state) valid() *testcerts.Cert {
	if s.cert != s.key {
		return nil
	}
	return s.cert
}

// couldBeReadFrom allows for the two files being read at different moments.
func couldBeReadFrom(states []state, s *provider.Snapshot) bool {
	return slices.ContainsFunc(states, func(st state) bool { return st.cert != nil && serves(s, st.cert) }) &&
		slices.ContainsFunc(states, func(st state) bool { return st.key != nil && serves(s, st.key) })
}

const liveDir = "live/tls"

// A world is a tree of three levels with few names, so that operations collide.
type world struct {
	root   string
	random *rand.Rand
	issuer *testcerts.Cert
	certs  []*testcerts.Cert
	owners map[string]*testcerts.Cert
	// history has each operation, and states what it led to.
	history []string
	states  []state
}

func newWorld(t *testing.T, seed int) *world {
	w := &world{root: t.TempDir(), random: rand.New(rand.NewPCG(uint64(seed), 0)), issuer: newIssuer(), owners: map[string]*testcerts.Cert{}}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(strings.Join(w.history, "\n"))
		}
	})
	w.restore()
	return w
}

func (w *world) path(name string) string { return filepath.Join(w.root, name) }

func (w *world) state() state { return w.stateOf(pairIn(w.path(liveDir))) }

func (w *world) stateOf(pair file.Pair) state {
	cert, _ := os.ReadFile(pair.Cert)
	key, _ := os.ReadFile(pair.Key)
	return state{cert: w.owners[testfs.CertName+string(cert)], key: w.owners[testfs.KeyName+string(key)]}
}

func (w *world) issued(served provider.Certificate) bool {
	return slices.ContainsFunc(w.certs, func(cert *testcerts.Cert) bool {
		key, ok := served.TLS.PrivateKey.(*ecdsa.PrivateKey)
		return ok && key.Equal(cert.Key) && sameChain(served, cert)
	})
}

// names picks two names of one depth. The first is often on the live path.
func (w *world) names(depth int) (a, b string) {
	live := w.random.IntN(2) == 0
	for _, level := range [][]string{{"live", "x", "y"}, {"tls", "z"}}[:min(depth, 2)] {
		if live {
			a = filepath.Join(a, level[0])
		} else {
			a = filepath.Join(a, level[w.random.IntN(len(level))])
		}
		b = filepath.Join(b, level[w.random.IntN(len(level))])
	}
	if depth == 3 {
		name := []string{testfs.CertName, testfs.KeyName}[w.random.IntN(2)]
		a, b = filepath.Join(a, name), filepath.Join(b, name)
	}
	return a, b
}

// operate does something random. If it fails halfway, that is a state too.
func (w *world) operate() {
	a, b := w.names(1 + w.random.IntN(3))
	dir, _ := w.names(2)
	file, otherFile := w.names(3)
	switch w.random.IntN(12) {
	case 0, 1:
		w.restore()
	case 2, 3, 4:
		w.note("install in "+dir, w.install(dir))
	case 5:
		w.note("remove "+a, os.RemoveAll(w.path(a)))
	case 6:
		w.note("rename "+a+" to "+b, os.Rename(w.path(a), w.path(b)))
	case 7:
		for _, move := range [][2]string{{a, a + "~"}, {b, a}, {a + "~", b}} {
			w.note("rename "+move[0]+" to "+move[1], os.Rename(w.path(move[0]), w.path(move[1])))
		}
	case 8, 9:
		target := w.path(b)
		if w.random.IntN(2) == 0 {
			target = strings.Repeat("../", strings.Count(a, "/")) + b
		}
		w.note("link "+a+" to "+target, errors.Join(os.RemoveAll(w.path(a)), os.Symlink(target, w.path(a))))
	case 10:
		w.note("hard-link "+otherFile+" to "+file, errors.Join(os.Remove(w.path(otherFile)), os.Link(w.path(file), w.path(otherFile))))
	case 11:
		// Nothing, or a cut inside the first or the last block.
		data := testfs.PairFiles(w.certs[w.random.IntN(len(w.certs))])[filepath.Base(file)]
		cut := []int{0, 100, len(data) - 100}[w.random.IntN(3)]
		w.note(fmt.Sprint("write ", cut, " bytes to ", file), os.WriteFile(w.path(file), data[:cut], 0o600))
	}
}

// restore puts a new pair on the live path, and clears away what is in the way.
func (w *world) restore() {
	err := w.install(liveDir)
	if err != nil {
		err = errors.Join(os.RemoveAll(w.path("live")), w.install(liveDir))
	}
	w.note("restore", err)
}

func (w *world) install(dir string) error {
	cert := w.issuer.Leaf()
	w.certs = append(w.certs, cert)
	files, names := testfs.PairFiles(cert), []string{testfs.CertName, testfs.KeyName}
	if w.random.IntN(2) == 0 {
		slices.Reverse(names)
	}
	err := os.MkdirAll(w.path(dir), 0o755)
	for _, name := range names {
		w.owners[name+string(files[name])] = cert
		if path := filepath.Join(w.path(dir), name); w.random.IntN(2) == 0 {
			err = errors.Join(err, os.WriteFile(path, files[name], 0o600))
		} else {
			err = errors.Join(err, os.WriteFile(path+".new", files[name], 0o600), os.Rename(path+".new", path))
		}
	}
	return err
}

func (w *world) note(what string, err error) {
	w.history = append(w.history, fmt.Sprintf("%s (failed: %t)", what, err != nil))
	w.states = append(w.states, w.state())
}
