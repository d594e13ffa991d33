package file_test

import (
	"bytes"
	"crypto/x509"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/testfs"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/provider/file"
)

// openCAs returns a provider that has read path once, whatever it found there.
func openCAs(t *testing.T, path string) *rig {
	t.Helper()
	return newRig(t).open(file.Options{CA: path, AllowMissing: true})
}

func hasReason(p provider.CertificateProvider, reasons ...provider.Reason) bool {
	return slices.ContainsFunc(p.Snapshot().Conditions, func(c provider.Condition) bool { return slices.Contains(reasons, c.Reason) })
}

// garbled spoils the base64 of a CRL after the name of its issuer.
func garbled(crl testcerts.CRL) []byte {
	text := crl.PEM()
	return slices.Insert(text, len(text)-40, '*')
}

// nameless spoils the base64 of a CRL before the name of its issuer.
func nameless(crl testcerts.CRL) []byte { return bytes.Replace(crl.PEM(), []byte("M"), []byte("*"), 1) }

func TestEveryCRLThatVerifiesIsApplied(t *testing.T) {
	ca, partner := testcerts.NewCA("root"), testcerts.NewCA("partner")
	listed := ca.Leaf()
	withoutCRLSign := ca.Reissue(ca, func(c *x509.Certificate) { c.KeyUsage &^= x509.KeyUsageCRLSign })
	for name, bundle := range map[string][]byte{
		"version 1":  slices.Concat(ca.CertPEM(), ca.RevokeInVersion1(listed).PEM()),
		"a delta":    slices.Concat(ca.CertPEM(), ca.Revoke().PEM(), ca.RevokeInDelta(listed).PEM()),
		"no cRLSign": slices.Concat(withoutCRLSign.CertPEM(), ca.Revoke(listed).PEM()),
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "bundle.pem")
			write(t, path, testcerts.Bundle(partner, ca))
			ran := openCAs(t, path)
			write(t, path, slices.Concat(partner.CertPEM(), bundle))
			require.NoError(t, ran.Reload(t.Context()))
			for _, r := range []*rig{ran, openCAs(t, path)} {
				assert.Empty(t, r.Snapshot().Conditions)
				require.ErrorContains(t, verdictOn(t, r, listed), "is revoked")
				require.NoError(t, verdictOn(t, r, ca.Leaf()))
				require.NoError(t, verdictOn(t, r, partner.Leaf()))
			}
		})
	}
}

func TestDamagedCRLWithholdsOnlyTheCAThatItNames(t *testing.T) {
	ca, partner := testcerts.NewCA("root"), testcerts.NewCA("partner")
	crl := ca.Revoke()
	for name, damaged := range map[string][]byte{"forged": crl.Tampered().PEM(), "garbled": garbled(crl), "binary and cut": crl.Raw[:100]} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			path := filepath.Join(dir, "ca.crt")
			write(t, path, partner.CertPEM())
			write(t, filepath.Join(dir, "ca.crl"), partner.Revoke().PEM())
			addedLater := openCAs(t, path)
			write(t, path, testcerts.Bundle(partner, ca))
			hadNoCRL := openCAs(t, path)
			write(t, filepath.Join(dir, "ca.crl"), damaged)
			restarted := newRig(t).open(file.Options{CA: path})

			for _, r := range []*rig{addedLater, hadNoCRL, restarted} {
				require.ErrorContains(t, r.Reload(t.Context()), `"CN=root"; repair or remove`)
				assert.True(t, hasReason(r, provider.ReasonCAsWithheld))
				assert.True(t, trusts("partner")(r.Snapshot()))
				require.Error(t, verdictOn(t, r, ca.Leaf()))
				require.NoError(t, verdictOn(t, r, partner.Leaf()))
			}
		})
	}
}

func TestDamagedCRLExcusesNoOtherErrorAtTheStart(t *testing.T) {
	ca, dir := testcerts.NewCA("root"), t.TempDir()
	path := filepath.Join(dir, "bundle.pem")
	write(t, path, slices.Concat(testcerts.Bundle(ca, testcerts.NewCA("partner")), ca.Revoke().Tampered().PEM()))
	_, err := file.New(file.Options{CA: path, Pairs: []file.Pair{{Cert: filepath.Join(dir, "missing.pem")}}, Logger: silent()})
	require.ErrorIs(t, err, os.ErrNotExist)
}

func TestCRLThatNamesNoCAWithholdsItsBundle(t *testing.T) {
	ca, partner, late := testcerts.NewCA("root"), testcerts.NewCA("partner"), testcerts.NewCA("late")
	listed := ca.Leaf()
	crl := ca.Revoke(listed)
	for name, damaged := range map[string][]byte{"empty": nil, "a web page": []byte("<html>"), "nameless": nameless(crl), "cut": crl.PEM()[:200]} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			path := filepath.Join(dir, "ca.crt")
			write(t, path, testcerts.Bundle(ca, partner))
			write(t, filepath.Join(dir, "ca.crl"), crl.PEM())
			ran := openCAs(t, path)
			write(t, filepath.Join(dir, "ca.crl"), damaged)

			_, err := file.New(file.Options{CA: path, Logger: silent()})
			require.ErrorContains(t, err, "ca.crl")
			assert.Empty(t, openCAs(t, path).Snapshot().CAs)

			write(t, path, testcerts.Bundle(ca, partner, late))
			require.Error(t, ran.Reload(t.Context()))
			assert.True(t, trusts("partner", "root")(ran.Snapshot()), "the earlier CRL stands in, but not for a new CA")
			assert.True(t, hasReason(ran, provider.ReasonDroppedCRLKept))
			require.ErrorContains(t, verdictOn(t, ran, listed), "is revoked")
		})
	}
}

func TestFurtherDamageReleasesNoWithheldCA(t *testing.T) {
	ca, partner := testcerts.NewCA("root"), testcerts.NewCA("partner")
	for _, damaged := range [][]byte{ca.Revoke().Tampered().PEM(), garbled(ca.Revoke())} {
		for _, name := range []string{"bundle.pem", ""} {
			dir := t.TempDir()
			path := filepath.Join(dir, "bundle.pem")
			write(t, filepath.Join(dir, "README"), []byte("Put CAs here."))
			write(t, path, slices.Concat(testcerts.Bundle(ca, partner), damaged))
			r := openCAs(t, filepath.Join(dir, name))
			write(t, path, nil)
			require.Error(t, r.Reload(t.Context()))
			assert.True(t, trusts("partner")(r.Snapshot()))
			require.NoError(t, os.Remove(path))
			require.Error(t, r.Reload(t.Context()))
			assert.True(t, trusts("partner")(r.Snapshot()))
		}
	}
}

func TestGraceWaitsForWhateverHasGone(t *testing.T) {
	a, b, c := testcerts.NewCA("a"), testcerts.NewCA("b"), testcerts.NewCA("c")
	listed, both := a.Leaf(), testcerts.Bundle(a, b)
	for name, test := range map[string]struct {
		before, halfWritten []byte
	}{
		"a CA":          {both, testcerts.Bundle(c, b)},
		"a CRL":         {slices.Concat(both, a.Revoke(listed).PEM()), slices.Concat(both, b.Revoke().PEM())},
		"a damaged CRL": {slices.Concat(both, garbled(a.Revoke(listed))), slices.Concat(both, b.Revoke().PEM())},
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "bundle.pem")
			write(t, path, test.before)
			r := running(t, file.Options{CA: path, AllowMissing: true})
			before, admitted := r.Snapshot(), verdictOn(t, r, listed) == nil

			r.awaitRead(func() { renameOver(t, path, test.halfWritten) })
			r.settle()
			assert.Same(t, before, r.Snapshot())
			r.stepUntil("the change", func(*provider.Snapshot) bool { return admitted != (verdictOn(t, r, listed) == nil) })
		})
	}
}

func TestCRLBesideAMountedCA(t *testing.T) {
	ca := testcerts.NewCA("root")
	listed := ca.Leaf()
	volume := testfs.NewVolume(t.TempDir())
	require.NoError(t, volume.Write(testfs.Files{"ca.crt": ca.CertPEM()}))
	r := running(t, file.Options{CA: volume.Path("ca.crt")})
	require.Empty(t, r.Snapshot().Conditions)

	require.NoError(t, volume.Write(testfs.Files{"ca.crt": ca.CertPEM(), "ca.crl": ca.Revoke(listed).PEM()}))
	r.await("the CRL", reloaded(2))
	require.ErrorContains(t, verdictOn(t, r, listed), "is revoked")

	// The kubelet makes the link for a new key only after the swap.
	require.NoError(t, os.Remove(volume.Path("ca.crl")))
	require.ErrorContains(t, verdictOn(t, openCAs(t, volume.Path("ca.crt")), listed), "is revoked")

	require.NoError(t, os.Symlink("..data/ca.crl", volume.Path("ca.crl")))
	require.NoError(t, volume.Write(testfs.Files{"ca.crt": ca.CertPEM()}))
	r.stepUntil("the removal", reloaded(3))
	require.NoError(t, verdictOn(t, r, listed))
}

func TestCRLBesideAPlainCAFile(t *testing.T) {
	ca, dir := testcerts.NewCA("root"), t.TempDir()
	listed := ca.Leaf()
	write(t, filepath.Join(dir, "ca.crt"), ca.CertPEM())
	write(t, filepath.Join(dir, "other.crt"), ca.CertPEM())
	r := running(t, file.Options{CA: filepath.Join(dir, "ca.crt")})
	renameOver(t, filepath.Join(dir, "ca.crl"), ca.Revoke(listed).Raw)
	r.await("the CRL", reloaded(2))
	require.ErrorContains(t, verdictOn(t, r, listed), "is revoked")
	require.NoError(t, verdictOn(t, openCAs(t, filepath.Join(dir, "other.crt")), listed))

	require.NoError(t, os.RemoveAll(dir))
	require.Error(t, r.Reload(t.Context()))
	require.ErrorContains(t, verdictOn(t, r, listed), "is revoked", "a lost volume is no removal")
}
