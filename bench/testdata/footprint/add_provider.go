package main

import (
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/livecert/livecert"
	"github.com/livecert/livecert/provider"
)

func add(mgr ctrl.Manager, certs source) error {
	return livecert.AddToManager(mgr, certs.(provider.CertificateProvider))
}
