package provider_test

import (
	"crypto/tls"
	"fmt"
	"testing"

	"github.com/livecert/livecert/internal/testing/conformance"
	"github.com/livecert/livecert/provider"
)

type providers = []provider.CertificateProvider

func TestConformanceOfSource(t *testing.T) {
	conformance.Run(t, conformance.Harness{New: func(*testing.T, int) conformance.Subject {
		m := newMemory("memory")
		return conformance.Subject{
			Write: m.write, Delete: m.delete, Overflow: m.overflow, CloseWatch: m.closeWatch,
			Open: func(hooks conformance.Hooks) (provider.CertificateProvider, error) {
				m.afterLoad = hooks.AfterRead
				return provider.New(m, provider.Options{Logger: hooks.Logger, OnError: hooks.OnError})
			},
		}
	}})
}

func TestConformanceOfChain(t *testing.T) {
	conformance.Run(t, composedHarness(func(children providers) (provider.CertificateProvider, error) {
		return provider.Chain(children...)
	}))
}

func TestConformanceOfNestedChain(t *testing.T) {
	conformance.Run(t, composedHarness(func(children providers) (provider.CertificateProvider, error) {
		head, err := provider.Chain(children[0])
		if err != nil {
			return nil, err
		}
		return provider.Chain(append(providers{head}, children[1:]...)...)
	}))
}

func TestConformanceOfSelect(t *testing.T) {
	conformance.Run(t, composedHarness(func(children providers) (provider.CertificateProvider, error) {
		chain, err := provider.Chain(children...)
		if err != nil {
			return nil, err
		}
		return provider.Select(chain, provider.SelectOptions{PreferIssuers: []provider.Issuer{{Subject: "root"}}})
	}))
}

// composedHarness gives each slot a provider of its own.
func composedHarness(compose func(providers) (provider.CertificateProvider, error)) conformance.Harness {
	return conformance.Harness{New: func(_ *testing.T, slots int) conformance.Subject {
		sources := make([]*memory, slots)
		for i := range sources {
			sources[i] = newMemory(fmt.Sprint("child", i))
		}
		return conformance.Subject{
			Write:      func(slot int, pair conformance.Pair) error { return sources[slot].write(0, pair) },
			Delete:     func(slot int) error { return sources[slot].delete(0) },
			Overflow:   sources[0].overflow,
			CloseWatch: sources[0].closeWatch,
			Open: func(hooks conformance.Hooks) (provider.CertificateProvider, error) {
				sources[0].afterLoad = hooks.AfterRead
				var children providers
				for _, source := range sources {
					child, err := provider.New(source, provider.Options{Logger: hooks.Logger, OnError: hooks.OnError})
					if err != nil {
						return nil, err
					}
					children = append(children, child)
				}
				return compose(children)
			},
		}
	}}
}

func TestConformanceOfStatic(t *testing.T) {
	conformance.Run(t, conformance.Harness{Fixed: true, New: func(_ *testing.T, slots int) conformance.Subject {
		certs := make([]tls.Certificate, slots)
		return conformance.Subject{
			Write: func(slot int, pair conformance.Pair) (err error) {
				certs[slot], err = tls.X509KeyPair(pair.Cert, pair.Key)
				return err
			},
			Open: func(conformance.Hooks) (provider.CertificateProvider, error) { return provider.Static(certs...) },
		}
	}})
}
