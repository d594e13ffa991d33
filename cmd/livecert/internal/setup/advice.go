package setup

import (
	"crypto/x509"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/pki/trust"
	"github.com/livecert/livecert/internal/rotation/format"
)

// cureForWriters says what becomes of a program that fills the Secret or the bundles today.
var cureForWriters = map[mode]string{
	guard:   "It must stay, since Guard writes neither the Secret nor the bundles. To replace it, use --mode inject or --mode rotator.",
	inject:  "What fills the Secret must stay, but what writes the bundles would fight livecert: switch that off.",
	rotator: "It would fight livecert over the Secret and the bundles: switch it off, as livecert's docs/migrate.md shows.",
}

const helmWarning = `. Where this is installed already, Helm would remove it before any new pod runs: follow "From Helm" in livecert's docs/migrate.md`

// An adviser collects what has to change in the manifests of one server.
type adviser struct {
	*server
	*plan
	manifests *manifests
	mode      mode
}

// advise adds the notes and the removals to p, the gravest first.
func advise(m *manifests, s *server, mode mode, p *plan) {
	a := &adviser{server: s, plan: p, manifests: m, mode: mode}
	var issuers, generators []*mention
	for _, o := range m.usersOf(s, s.secret.name) {
		switch filled, _ := o.issues(); {
		case filled == s.secret.name && o.namespace == s.namespace():
			issuers = append(issuers, o)
		case !o.mounts && o.namesBoth(s, s.secret.name):
			generators = append(generators, o)
		default:
			a.noteOtherUser(o)
		}
	}
	if len(generators) == 0 {
		a.noteUnseenWriter(len(issuers) > 0)
	}
	a.noteAccount()
	a.adviseOnVolumes()
	a.adviseOnTargets()
	if mode == rotator {
		a.replaceIssuers(issuers, generators)
	} else {
		a.checkIssuers(issuers, generators)
	}
}

func (a *adviser) note(format string, args ...any) {
	a.Notes = append(a.Notes, fmt.Sprintf(format, args...))
}

func (a *adviser) remove(why, format string, args ...any) {
	a.Remove = append(a.Remove, removal{What: fmt.Sprintf(format, args...), Why: why})
}

// noteUnseenWriter warns of the program that fills whatever the manifests leave empty.
func (a *adviser) noteUnseenWriter(hasIssuer bool) {
	var unfilled []string
	if !hasIssuer && (a.secret.shipped == nil || a.secret.shipped.isBlank()) {
		unfilled = append(unfilled, "the Secret")
	}
	for _, t := range a.targets {
		hasCA := slices.ContainsFunc(t.entries, func(e target.Bundle) bool { return len(e.Recovered) > 0 })
		needsNone := t.insecure && a.mode != guard
		if !hasCA && !needsNone && len(t.injectors) == 0 {
			unfilled = append(unfilled, "the CA bundle of "+t.String())
		}
	}
	if len(unfilled) > 0 {
		const cause = "In a working install some program does, often the operator itself, as with cert-controller."
		a.Notes = slices.Insert(a.Notes, 0, fmt.Sprintf("Nothing in the manifests fills %s. %s %s", strings.Join(unfilled, ", or "), cause, cureForWriters[a.mode]))
	}
}

// noteOtherUser says what changes for an object that uses the Secret, and leaves the judgement to the user.
func (a *adviser) noteOtherUser(o *mention) {
	text := o.describe() + " names the Secret too."
	if o.mounts {
		text = o.describe() + " mounts the Secret too."
	}
	if a.mode == rotator && o.mounts {
		text += " It will get a certificate for this server's names only, and can read the CA's key. If it is a server too, first give it a Secret of its own."
	}
	if a.mode != guard && (o.mounts || len(o.arguments) > 0) {
		text += " See whether it is what fills the Secret or the bundles today."
	}
	shipped := a.secret.shipped.data()
	isKept := func(key string) bool { return format.IsOwnKey(key) || key == format.KeyCRLs || shipped[key] != nil }
	lost := slices.DeleteFunc(slices.Sorted(slices.Values(o.keys)), isKept)
	if a.mode == rotator && len(lost) > 0 {
		text += fmt.Sprintf(" It reads the key %s, which the rotator does not write. Change that to ca.crt for the CA, or to tls.crt and tls.key for the pair.", join(lost, trust.Quote))
	}
	a.note("%s", text)
}

func (a *adviser) noteAccount() {
	if a.account() == "default" {
		a.note(`The pod runs as the ServiceAccount "default", so every such pod in the namespace would get these rights. Give it one of its own, and run setup again.`)
	}
	account := a.manifests.get("ServiceAccount", a.namespace(), a.account())
	byAccount := account == nil || account.Object["automountServiceAccountToken"] != false
	if !ptr.Deref(a.pod.AutomountServiceAccountToken, byAccount) {
		a.note("The pod needs a token for the API server. Unless it projects one itself, set automountServiceAccountToken to true in it.")
	}
}

func (a *adviser) adviseOnVolumes() {
	dir, reused := a.mirrorDir()
	if !a.hasWebhook() && !reused {
		a.note("Mount an emptyDir at %s for file.Mirror, and point the server at tls.crt and tls.key there.", dir)
	}
	for _, v := range a.mountsOf(a.secret.name) {
		volume := fmt.Sprintf("the volume %s of %s", trust.Quote(v.volume), a.workload)
		parts := "its mounts and any flag that points into " + trust.List(v.paths, trust.Quote)
		// A pod does not start until the Secret exists, with the items that its volume lists.
		waits := !a.secret.isShippedEmpty() || len(v.Items) > 0
		const why = "A pod cannot start before the Secret is filled, and it is now the pod that fills it"
		const keep = "give the Secret in it optional: true, and list its items, to keep the CA's keys out"
		switch {
		case reused:
			a.note("Make %s a writable emptyDir, for file.Mirror to fill with tls.crt and tls.key. Keep %s.", volume, parts)
		case a.mode != rotator || !waits || ptr.Deref(v.Optional, false):
			// The volume does no harm, and the program may read it for something else.
		case v.shared:
			a.note("Keep %s, which more than this server may use, but %s. %s.", volume, keep, why)
		default:
			a.remove(why+". If anything else reads those files, such as the metrics server, keep the volume instead: "+keep, "%s, with %s", volume, parts)
		}
	}
}

func (a *adviser) adviseOnTargets() {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: a.namespace(), Name: a.secret.name}}
	var injected []*caller
	var annotations []string
	for _, t := range a.targets {
		for _, e := range t.entries {
			if e.MayIntercept(secret, nil) {
				a.note("Writes to the Secret may need %s, which cannot answer before that Secret is filled. Exclude it with namespaceSelector or objectSelector.", t.describe(e))
			}
		}
		if t.insecure {
			why := fmt.Sprintf("It rules out a CA bundle. Port %s must first serve certs, through file.Mirror or provider.ServerTLS, or every call fails", a.port)
			a.remove(why, "spec.insecureSkipTLSVerify of %s", t)
		}
		hasBundle := slices.ContainsFunc(t.entries, func(e target.Bundle) bool { return len(e.Data) > 0 })
		if hasBundle && (a.mode != guard || len(t.injectors) > 0) {
			a.remove("Applying it again would wipe the injected CA, and fail calls"+helmWarning, "the caBundle of %s", join(t.entries, t.describe))
		}
		if a.mode == guard || len(t.injectors) == 0 {
			continue
		}
		injected = append(injected, t)
		annotations = append(annotations, t.injectors...)
		if t.callsOthers() {
			a.note("%s also calls another server, whose bundles nothing fills once the injector's annotation is gone. Move that server to livecert too, or give it an object of its own.", t)
		}
	}
	if injected != nil {
		a.remove("Its injector and livecert would undo each other's writes", "the annotation %s of %s", join(annotations, trust.Quote), join(injected, (*caller).String))
	}
}

// replaceIssuers takes out whatever else fills the rotator's Secret.
func (a *adviser) replaceIssuers(issuers, generators []*mention) {
	const managed = "The rotator does not write a Secret that another issuer manages. Where this is installed already, first hand it over as livecert's docs/migrate.md shows"
	var names []string
	if a.secret.shipped != nil {
		_, names = a.secret.shipped.issues()
	}
	for _, o := range issuers {
		_, hosts := o.issues()
		names = append(names, hosts...)
		if o.kind() == certificateKind {
			a.remove(managed, "%s", o)
		} else {
			a.remove(managed, "the annotation serving-cert-secret-name of %s", o)
		}
	}
	for _, o := range generators {
		const why = "It names the Secret and this server, and would undo the rotator's writes. If it only reads the Secret, keep it, and find what fills that"
		a.remove(why, "%s, or the part of it that makes or injects the certificate", o)
	}
	const overwrites = "Applying it again would overwrite the rotator's certificate" + helmWarning
	data := a.secret.shipped.data()
	own := slices.DeleteFunc(slices.Sorted(maps.Keys(data)), func(key string) bool { return !format.IsOwnKey(key) })
	switch {
	case len(own) == 0:
	case len(own) == len(data):
		a.remove(overwrites, "%s", a.secret.shipped)
	default:
		a.remove(overwrites, "the keys %s of %s", join(own, trust.Quote), a.secret.shipped)
	}
	if others := format.OtherKeys(&corev1.Secret{Data: data}); len(others) > 0 {
		a.note("%s also has %s. The rotator refuses a Secret with other data unless this server's certificate is in it, and whoever reads that data could read the CA's key. "+
			"Better name a new Secret with --secret.", a.secret.shipped, trust.List(others, trust.Quote))
	}
	// The rotator gives each Service four names, from "name" to "name.namespace.svc.cluster.local".
	names = slices.DeleteFunc(names, func(name string) bool {
		return slices.ContainsFunc(a.hosts(), func(host string) bool { return strings.HasPrefix(host+".cluster.local.", name+".") })
	})
	if len(names) > 0 {
		a.note("The certificate is also for %s. Put the names that clients use into DNSNames, or the rotator will drop them. "+
			"If other servers use it, as they may a wildcard, leave it to them, and name a new Secret with --secret.", join(names, trust.Quote))
	}
}

// checkIssuers points out where an issuer that stays does not fit the Go lines.
func (a *adviser) checkIssuers(issuers, generators []*mention) {
	for _, o := range issuers {
		_, names := o.issues()
		for _, host := range a.hosts() {
			if (&x509.Certificate{DNSNames: names}).VerifyHostname(host) != nil {
				a.note("The certificate from %s lacks the name that the API server verifies. Add %s to its DNS names.", o, host)
			}
		}
	}
	for _, o := range generators {
		a.note("%s names the Secret and this server. %s", o, cureForWriters[a.mode])
	}
	if len(issuers) == 0 || a.mode == inject {
		a.note("The Go lines read the Secret's tls.crt and tls.key, and its ca.crt for the CA of a certificate that is not self-signed. If it has other keys, set Keys in secret.Options.")
	}
}
