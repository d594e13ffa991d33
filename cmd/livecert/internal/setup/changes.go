package setup

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/livecert/livecert/internal/pki/trust"
)

// injectorRequests are the annotations that have another controller write an object's bundles.
var injectorRequests = []string{
	"cert-manager.io/inject-ca-from", "cert-manager.io/inject-ca-from-secret", "cert-manager.io/inject-apiserver-ca",
	"service.beta.openshift.io/inject-cabundle", "service.alpha.openshift.io/inject-cabundle",
}

var metricsFlag = regexp.MustCompile(`^-[^= ]*metrics`)

// A removal is something to take out of the manifests.
type removal struct {
	What string `json:"what"`
	Why  string `json:"why"`
	// How is the edit in a kubebuilder project.
	How string `json:"how,omitempty"`
	// Optional is set for what does no harm.
	Optional bool `json:"optional,omitempty"`
}

func removals(m manifests, s *server, mode mode) []removal {
	all := slices.Concat(volumeRemovals(s, mode), targetRemovals(s, mode))
	if mode == rotator {
		all = append(all, issuerRemovals(m, s)...)
	}
	return all
}

func volumeRemovals(s *server, mode mode) (all []removal) {
	for _, mount := range s.mountsOf(s.secret.name) {
		if mount.otherUse(s.secret) != "" {
			continue
		}
		r := removal{What: fmt.Sprintf("the volume %s of %s, with its mounts", trust.Quote(mount.volume), mount.workload)}
		if mount.shared {
			r.What = fmt.Sprintf("the Secret among the sources of the volume %s of %s", trust.Quote(mount.volume), mount.workload)
		} else if args := mount.arguments(); len(args) > 0 {
			r.What += " and the arguments that point there: " + trust.List(args, trust.Quote)
		}
		r.Why = "a pod cannot start before that Secret is filled, and it is now the pod that fills it"
		if mode != rotator || !mount.blocks(s.secret) {
			r.Why, r.Optional = "the certificate is now read through the API", true
		}
		if s.isScaffold() {
			r.How = "In config/default/manager_webhook_patch.yaml, delete the operations that add them."
		}
		all = append(all, r)
	}
	return all
}

// blocks says whether a pod has to wait until the Secret is filled.
func (m mount) blocks(s secret) bool { return !m.optional && (!s.isShippedEmpty() || len(m.items) > 0) }

// otherUse says what the volume is for besides the webhook server, if anything.
func (m mount) otherUse(s secret) string {
	forMetrics := slices.DeleteFunc(m.arguments(), func(arg string) bool { return !metricsFlag.MatchString(arg) })
	switch _, others := s.keys(); {
	case len(m.containers) > 1:
		return "the containers " + trust.List(m.containers, trust.Quote) + " share it"
	case len(forMetrics) > 0:
		return trust.Quote(forMetrics[0]) + " points there"
	case len(others) > 0:
		return "it also has " + trust.List(others, trust.Quote)
	default:
		return ""
	}
}

// arguments returns those that name a path in the volume.
func (m mount) arguments() (found []string) {
	args := argumentsOf(m.workload.containers())
	for i, arg := range args {
		if slices.ContainsFunc(m.paths, func(path string) bool { return strings.HasPrefix(valueOf(arg)+"/", strings.TrimSuffix(path, "/")+"/") }) {
			// Left without its value, a flag would take the next argument.
			if i > 0 && arg == valueOf(arg) && strings.HasPrefix(args[i-1], "-") && args[i-1] == valueOf(args[i-1]) {
				arg = args[i-1] + " " + arg
			}
			found = appendNew(found, arg)
		}
	}
	return found
}

func argumentsOf(containers []corev1.Container) (all []string) {
	for _, c := range containers {
		all = slices.Concat(all, c.Command, c.Args)
	}
	return all
}

// valueOf returns what follows "--flag=", or else all of arg.
func valueOf(arg string) string { return arg[strings.Index(arg, "=")+1:] }

func (c *caller) injectors() []string {
	annotations := c.GetAnnotations()
	return slices.DeleteFunc(slices.Clone(injectorRequests), func(key string) bool { return annotations[key] == "" || annotations[key] == "false" })
}

func (t *share) hasBundle() bool {
	return slices.ContainsFunc(t.own, func(e entry) bool { return e.hasBundle })
}

func targetRemovals(s *server, mode mode) (all []removal) {
	for _, t := range s.targets {
		if t.insecure {
			all = append(all, removal{What: fmt.Sprintf("spec.insecureSkipTLSVerify of %s", t), Why: "it rules out a CA bundle"})
		}
		if t.hasBundle() && (mode != guard || len(t.injectors()) > 0) {
			what := fmt.Sprintf("the caBundle of %s", t)
			if len(t.own) < len(t.entries) {
				what += ", in " + trust.List(t.own, func(e entry) string { return trust.Quote(e.Name) })
			}
			all = append(all, removal{What: what, Why: "applying it again would wipe the injected CA, and fail calls"})
		}
	}
	if mode == guard {
		return all
	}
	for _, key := range injectorRequests {
		var callers []string
		for _, t := range s.targets {
			if slices.Contains(t.injectors(), key) {
				callers = append(callers, t.String())
			}
		}
		if callers == nil {
			continue
		}
		r := removal{What: fmt.Sprintf("the annotation %s of %s", key, strings.Join(callers, ", ")), Why: "its injector and livecert would undo each other's writes"}
		if s.isScaffold() && key == injectorRequests[0] {
			r.How = `In config/default/kustomization.yaml, delete the replacements whose source is the Certificate "serving-cert".`
		}
		all = append(all, r)
	}
	return all
}

// issuerRemovals lists whatever else fills the Secret.
func issuerRemovals(m manifests, s *server) (all []removal) {
	const taken = "the rotator does not write a Secret that another issuer manages"
	for _, c := range certificatesOf(m, s) {
		r := removal{What: c.String(), Why: taken}
		switch {
		case !s.isScaffold():
		case slices.ContainsFunc(certificatesIn(m, s.namespace), func(other certificate) bool { return other.secret != c.secret && len(s.mountsOf(other.secret)) > 0 }):
			r.How = `Delete certificate-webhook.yaml from config/certmanager/kustomization.yaml, and from config/default/kustomization.yaml every replacement that names "serving-cert".`
		default:
			r.How = `In config/default/kustomization.yaml, delete the line "- ../certmanager", and "replacements:" with all that is under it.`
		}
		all = append(all, r)
	}
	for _, service := range s.services {
		for _, key := range serviceCARequests {
			if service.GetAnnotations()[key] == s.secret.name {
				all = append(all, removal{What: fmt.Sprintf("the annotation %s of %s", key, service), Why: taken})
			}
		}
	}
	if own, others := s.secret.keys(); len(own) > 0 {
		what := s.secret.shipped.String()
		if len(others) > 0 {
			what = fmt.Sprintf("the keys %s of %s", trust.List(own, trust.Quote), what)
		}
		all = append(all, removal{What: what, Why: "applying it again would overwrite the rotator's certificate"})
	}
	for _, job := range jobsNaming(m, s) {
		all = append(all, removal{What: job.String() + ", if it makes or injects the certificate", Why: "it names the Secret, and would undo the rotator's writes"})
	}
	return all
}

// jobsNaming finds the hooks with which charts generate a certificate.
func jobsNaming(m manifests, s *server) []*object {
	return slices.DeleteFunc(m.in(s.namespace, "batch", "Job"), func(job *object) bool { return !slices.Contains(valuesOf(job), s.secret.name) })
}

// valuesOf returns what a Job's arguments name, with lists taken apart.
func valuesOf(job *object) (values []string) {
	pod, _ := decode[corev1.PodSpec](job, "spec", "template", "spec") // One that is malformed never runs.
	for _, arg := range argumentsOf(pod.Containers) {
		values = append(values, strings.Split(strings.ReplaceAll(valueOf(arg), "$(POD_NAMESPACE)", job.namespace), ",")...)
	}
	return values
}
