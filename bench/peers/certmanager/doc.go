// Package certmanager runs Guard and controller-runtime's watcher side by side,
// behind cert-manager's real controller and cainjector. Run it with
// "make test-cert-manager", which builds those two from the module in cmd.
package certmanager
