// Package peers runs livecert beside certmagic, cert-controller and
// cert-manager's cainjector. It is a module of its own so that livecert's users
// do not inherit their dependencies.
package peers
