package check

import (
	"context"
	"errors"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/livecert/livecert/internal/kube/kubeclient"
	"github.com/livecert/livecert/internal/kube/target"
)

// callsAPIServer says whether the entry is a webhook that names the API server
// itself. That is called by a loopback client, with no bundle and no endpoints.
func (e entry) callsAPIServer() bool {
	s := serverOf(e)
	return !e.aggregated && s.host == "kubernetes.default.svc" && s.port == "443"
}

// apiService names the APIService to which the API server passes such a call on.
// It is empty unless the entry's path is /apis/GROUP/VERSION or lies below that.
func (e entry) apiService() string {
	parts := strings.Split(e.ServicePath, "/")
	if !e.callsAPIServer() || len(parts) < 4 || parts[1] != "apis" {
		return ""
	}
	group, version := parts[2], parts[3]
	return version + "." + group
}

// routeThroughAggregator gives each webhook that calls the API server the server
// and the bundle of the APIService that answers it.
func (c *cluster) routeThroughAggregator(ctx context.Context, entries []entry) {
	var names []string
	for _, e := range entries {
		if name := e.apiService(); name != "" {
			names = append(names, name)
		}
	}
	backends := oncePer(ctx, names, c.getBackend)
	for i, e := range entries {
		if e.callsAPIServer() {
			entries[i] = e.through(backends[e.apiService()])
		}
	}
}

// through returns the entry that decides a call of e which backend answers.
func (e entry) through(backend entry) entry {
	switch {
	case e.Service == nil:
		e.findings = []finding{{
			Status:  unchecked,
			Cause:   "unreachable",
			Problem: "the URL leads to the API server itself, but only if the control plane resolves the cluster's DNS names",
			Cure:    "name the Service default/kubernetes instead of a URL",
		}}
	case backend.aggregated:
		// The webhook still decides whether the call is made, and what a failure does.
		backend.object = e.object
		backend.Name = e.Name
		backend.FailOpen = e.FailOpen
		backend.NeverCalled = e.NeverCalled
		backend.notes = []string{"It is called through apiservice/" + e.apiService() + ", whose server and bundle count."}
		return backend
	case backend.findings != nil:
		e.findings = backend.findings
	default:
		e.notes = []string{"The API server calls itself, which needs no bundle. What answers at that path was not seen."}
	}
	return e
}

// getBackend returns the entry of an APIService. That is zero if the API server
// serves the group itself, and has only findings if the object cannot be had.
func (c *cluster) getBackend(ctx context.Context, name string) entry {
	var entries []entry
	u, err := c.dynamic.Resource(target.APIService.Resource()).Get(ctx, name, metav1.GetOptions{})
	if err == nil {
		entries, err = entriesOf(target.APIService, u)
	}
	switch {
	case err == nil:
		return entries[0]
	case errors.Is(err, target.ErrNoWebhook):
		return entry{}
	case kubeclient.IsAbsence(err, name):
		return entry{findings: []finding{{
			Status:  problem,
			Cause:   "no-apiservice",
			Problem: "it is called through apiservice/" + name + ", which does not exist",
			Cure:    "create it, correct the entry's path, or delete this entry if its operator was uninstalled",
		}}}
	default:
		return entry{findings: []finding{notChecked(err, "check that kubectl can read apiservice/"+name)}}
	}
}
