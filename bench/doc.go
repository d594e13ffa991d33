// Package bench measures livecert beside controller-runtime and crypto/tls. It
// holds only benchmarks. Those against certmagic and cert-controller are in the
// module under peers, which keeps their dependencies out of livecert's go.mod.
//
// hack/bench.sh runs both and prints a table for each benchmark, with a column
// for each value of "impl" in the names. docs/benchmarks.md has the results.
package bench
