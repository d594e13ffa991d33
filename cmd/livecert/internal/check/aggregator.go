package check

import (
	"context"
	"errors"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/livecert/livecert/internal/kube/target"
)

// callsAPIServer is true of a webhook that the API server calls with its own
// loopback client, which needs no bundle and has no endpoints.
func (e entry) callsAPIServer() bool {
	s := serverOf(e)
	return !e.aggregated && s.host == "kubernetes.default.svc" && s.port == "443"
}

// apiService names the APIService that such a call is passed on to, if any.
func (e entry) apiService() string {
	parts := strings.Split(e.ServicePath, "/")
	if !e.callsAPIServer() || len(parts) < 4 || parts[1] != "apis" {
		return ""
	}
	return parts[3] + "." + parts[2]
}

// throughAggregator gives each webhook that calls the API server the server and
// the bundle of the APIService that answers it.
func (c *cluster) throughAggregator(ctx context.Context, entries []entry) {
	var names []string
	for _, e := range entries {
		if name := e.apiService(); name != "" {
			names = append(names, name)
		}
	}
	backends := oncePer(ctx, names, c.backend)
	for i, e := range entries {
		switch b := backends[e.apiService()]; {
		case !e.callsAPIServer():
		case e.Service == nil:
			entries[i].findings = []finding{{
				Status: unchecked, Cause: "unreachable", Problem: "the URL leads to the API server itself, but only if the control plane resolves the cluster's DNS names",
				Cure: "name the Service default/kubernetes instead of a URL",
			}}
		case b.aggregated:
			b.object, b.Name, b.FailOpen, b.NeverCalled = e.object, e.Name, e.FailOpen, e.NeverCalled
			b.notes = []string{"It is called through apiservice/" + e.apiService() + ", whose server and bundle count."}
			entries[i] = b
		case b.findings != nil:
			entries[i].findings = b.findings
		default:
			entries[i].notes = []string{"The API server calls itself, which needs no bundle. What answers at that path was not seen."}
		}
	}
}

// backend returns an APIService's entry, or else one with findings only, which
// has none if the API server serves the group itself.
func (c *cluster) backend(ctx context.Context, name string) entry {
	u, err := c.objects.Resource(target.APIService.Resource()).Get(ctx, name, metav1.GetOptions{})
	var entries []entry
	if err == nil {
		entries, err = entriesOf(target.APIService, u)
	}
	switch {
	case err == nil:
		return entries[0]
	case errors.Is(err, target.ErrNoWebhook):
		return entry{}
	case target.IsAbsence(err, name):
		return entry{findings: []finding{{
			Status: problem, Cause: "no-apiservice", Problem: "it is called through apiservice/" + name + ", which does not exist",
			Cure: "create it, correct the entry's path, or delete this entry if its operator was uninstalled",
		}}}
	}
	return entry{findings: []finding{notChecked(err, "check that kubectl can read apiservice/"+name)}}
}
