package main

import ctrl "sigs.k8s.io/controller-runtime"

func add(mgr ctrl.Manager, certs source) error { return mgr.Add(certs) }
