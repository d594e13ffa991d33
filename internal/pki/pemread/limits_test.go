package pemread_test

import (
	"crypto/tls"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/pki/pemread"
	"github.com/livecert/livecert/internal/testing/testcerts"
)

const beginLine = "-----BEGIN CERTIFICATE-----\n"

func TestLimits(t *testing.T) {
	leaf, _ := smallChain()
	cert, key := pemOf(leaf), keyOf(leaf)
	padded := func(text string, size int) string { return text + strings.Repeat("\n", size-len(text)) }
	pair := func(cert, key string) error { _, err := readPair(cert, key); return err }
	bundle := func(data string) error { _, _, err := readBundle(data); return err }

	// Each input is at its limit if over is 0.
	for want, read := range map[string]func(over int) error{
		"tls.crt: is larger than the limit of 1 MiB":        func(over int) error { return pair(padded(cert, pemread.MaxPairSize+over), key) },
		"tls.key: is larger than the limit of 1 MiB":        func(over int) error { return pair(cert, padded(key, pemread.MaxPairSize+over)) },
		"ca.crt: is larger than the limit of 8 MiB":         func(over int) error { return bundle(padded(cert, pemread.MaxBundleSize+over)) },
		"tls.crt: holds more than the limit of 2000 blocks": func(over int) error { return pair(strings.Repeat(derOf(leaf), 2000+over), key) },
		"ca.crt: holds more than the limit of 20000 blocks": func(over int) error { return bundle(strings.Repeat(beginLine, 19999+over) + cert) },
		"more than the limit of 100 private keys":           func(over int) error { return pair(cert, strings.Repeat(key, 100+over)) },
		"larger than the limit of 16 KiB": func(over int) error {
			return pair(cert, armor("PRIVATE KEY", []byte(padded(string(keyBlocks(t, leaf.Key)[0].Bytes), 16<<10+over))))
		},
	} {
		t.Run(want, func(t *testing.T) {
			require.NoError(t, read(0))
			require.ErrorContains(t, read(1), want)
		})
	}
}

// A workload prepares an input of n parts, and returns a function that reads it.
type workload func(tb testing.TB, n int) func()

func repeated(part string) workload {
	return func(tb testing.TB, n int) func() {
		in := pemread.Input{Data: []byte(strings.Repeat(part, 10*n))}
		return func() {
			if _, _, err := pemread.Bundle(in); err == nil {
				tb.Fatal("junk loaded")
			}
		}
	}
}

// tangled makes n CAs that sign each other in a ring, listed backwards.
func tangled(name func(int) string, sharedKey bool) workload {
	return func(tb testing.TB, n int) func() {
		var roots, chain []*testcerts.Cert
		for i := range n {
			spec := testcerts.Spec{CommonName: name(i)}
			if sharedKey && i > 0 {
				spec.Key = roots[0].Key
			}
			roots = append(roots, testcerts.NewCAFrom(spec))
		}
		leaf := roots[0].Leaf()
		for i, root := range roots {
			chain = append(chain, roots[(i+1)%n].CrossSign(root))
		}
		slices.Reverse(chain)
		cert, key := pemread.Input{Data: []byte(pemOf(append(chain, leaf)...))}, pemread.Input{Data: leaf.KeyPEM()}
		return func() {
			if pair, err := pemread.KeyPair(cert, key); err != nil || len(pair.Chain) != n+1 {
				tb.Fatalf("read %d certificates: %v", len(pair.Chain), err)
			}
		}
	}
}

func workloads() map[string]workload {
	oneName := func(int) string { return "ca" }
	return map[string]workload{
		"BEGIN lines":         repeated(beginLine),
		"END lines":           repeated("x\n-----END CERTIFICATE-----\n"),
		"remarks on one line": repeated("# -----BEGIN X----- "),
		"dashes":              repeated(strings.Repeat("-", 20)),
		"backslashes":         repeated(strings.Repeat(`\`, 20) + "n"),
		"base64":              repeated(strings.Repeat("Vm0w", 11) + " "),
		"DER headers":         repeated("\x30\x82\xff\xff\x30\x82\xff\x00\xa0\x03\x02\x01\x02"),
		"ring":                tangled(func(i int) string { return fmt.Sprint("ca", i) }, false),
		"one subject":         tangled(oneName, false),
		"one subject and key": tangled(oneName, true),
	}
}

func allocatedBytes(read func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	read()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestAllocationsGrowLinearly(t *testing.T) {
	for name, prepare := range workloads() {
		t.Run(name, func(t *testing.T) {
			// Eight times the input would cost 64 times as much if it were quadratic.
			small, large := prepare(t, 20), prepare(t, 160)
			require.LessOrEqual(t, testing.AllocsPerRun(1, large), 12*testing.AllocsPerRun(1, small)+100)
			require.LessOrEqual(t, allocatedBytes(large), 20*allocatedBytes(small)+64<<10)
		})
	}
}

func TestWorkStopsAtTheBlockLimit(t *testing.T) {
	allocations := func(lines int) float64 {
		in := pemread.Input{Data: []byte(strings.Repeat(beginLine, lines))}
		return testing.AllocsPerRun(1, func() {
			_, err := pemread.KeyPair(in, in)
			require.ErrorContains(t, err, "limit of 2000 blocks")
		})
	}
	require.Less(t, allocations(30_000), 2*allocations(2_001))
}

func BenchmarkGrowth(b *testing.B) {
	for name, prepare := range workloads() {
		for _, n := range []int{100, 400, 1600} {
			b.Run(fmt.Sprintf("%s/%d", name, n), func(b *testing.B) {
				read := prepare(b, n)
				b.ReportAllocs()
				for b.Loop() {
					read()
				}
			})
		}
	}
}

func BenchmarkCleanPair(b *testing.B) {
	mid := newHierarchy().mid
	for name, keyType := range map[string]testcerts.KeyType{"ECDSA": testcerts.ECDSA, "RSA": testcerts.RSA} {
		leaf := mid.Issue(testcerts.Spec{KeyType: keyType})
		cert, key := pemread.Input{Data: leaf.CertPEM()}, pemread.Input{Data: leaf.KeyPEM()}
		for reader, read := range map[string]func() error{
			"KeyPair":     func() error { _, err := pemread.KeyPair(cert, key); return err },
			"X509KeyPair": func() error { _, err := tls.X509KeyPair(cert.Data, key.Data); return err },
		} {
			b.Run(name+"/"+reader, func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					if err := read(); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}
