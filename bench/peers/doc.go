// Package peers runs livecert beside certmagic and cert-controller. It is a
// module of its own so that livecert's users do not inherit their dependencies.
package peers
