package setup

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/livecert/livecert/internal/kube/target"
)

const module = "github.com/livecert/livecert"

// mirrorLines are for a program without a manager, such as one built on k8s.io/apiserver.
const mirrorLines = `const certDir = %q
go func() { utilruntime.Must(certs.Start(ctx)) }()
go func() { utilruntime.Must(file.Mirror(ctx, certs, certDir)) }()
utilruntime.Must(provider.WaitReady(ctx, certs))
utilruntime.Must(wait.PollUntilContextCancel(ctx, time.Second, true, func(context.Context) (bool, error) {
	_, err := tls.LoadX509KeyPair(certDir+"/tls.crt", certDir+"/tls.key")
	return err == nil, nil
}))`

// goImports returns import specs, as they stand in an import block.
func goImports(s *server, mode mode) []string {
	paths := []string{module}
	if !s.hasWebhook() {
		paths = []string{"context", "crypto/tls", "time", module + "/provider", module + "/provider/file", "k8s.io/apimachinery/pkg/util/wait"}
	}
	if mode == rotator {
		paths = append(paths, module+"/cabundle", module+"/rotator", "k8s.io/apimachinery/pkg/types")
	} else {
		paths = append(paths, module+"/cabundle", module+"/provider/secret")
	}
	return append(distinct(paths, strconv.Quote), `utilruntime "k8s.io/apimachinery/pkg/util/runtime"`)
}

// goLines names no namespace, so that the program works wherever it is installed.
func goLines(s *server, mode mode) string {
	var out strings.Builder
	line := func(format string, args ...any) { fmt.Fprintf(&out, format+"\n", args...) }
	config := "cfg"
	if s.hasWebhook() {
		config = "mgr.GetConfig()"
	}
	if mode == rotator {
		line("certs, err := rotator.New(%s, rotator.Options{", config)
		if len(s.services) == 1 {
			line("\tSecret:  types.NamespacedName{Name: %q},", s.secret.name)
			line("\tService: types.NamespacedName{Name: %q},", s.services[0])
		} else {
			line("\tSecret:   types.NamespacedName{Name: %q},", s.secret.name)
			line("\tServices: []types.NamespacedName{%s},", join(s.services, func(name string) string { return fmt.Sprintf("{Name: %q}", name) }))
		}
	} else {
		line("issued, err := secret.New(%s, secret.Options{Names: []string{%q}})", config, s.secret.name)
		line("utilruntime.Must(err)")
		line("certs, err := cabundle.Guard(%s, issued, cabundle.GuardOptions{", config)
	}
	if mode == inject {
		line("\tInject: true,")
	}
	line("\tTargets: []cabundle.Target{")
	for _, t := range s.targets {
		constructor := strings.TrimSuffix(t.GetKind(), "Configuration")
		if t.GetKind() == string(target.CRD) {
			constructor = "CRDConversion"
		}
		line("\t\tcabundle.%s(%q)%s,", constructor, t.GetName(), t.narrowing())
	}
	line("\t},\n})")
	line("utilruntime.Must(err)")
	if s.hasWebhook() {
		line("utilruntime.Must(livecert.AddToManager(mgr, certs, livecert.WithWebhookServer()))")
	} else {
		dir, _ := s.mirrorDir()
		line(mirrorLines, dir)
	}
	return out.String()
}

// narrowing lists the server's own entries, where the provider would warn of another's.
func (c *caller) narrowing() string {
	if !c.callsOthers() {
		return ""
	}
	return ".Entries(" + join(c.entries, func(e target.Bundle) string { return strconv.Quote(e.Name) }) + ")"
}

// mirrorDir returns the directory for file.Mirror, and whether it takes the place of the
// Secret's mount. It does where it can, so that the server's arguments stay as they are.
func (s *server) mirrorDir() (dir string, reused bool) {
	for _, v := range s.mountsOf(s.secret.name) {
		if !s.hasWebhook() && len(v.paths) == 1 && !v.shared {
			return v.paths[0], true
		}
	}
	return "/var/run/livecert/" + s.port, false
}

// placement gives a rule and not a spot, since setup has not seen the program.
func placement(s *server) string {
	text := "Run these lines after the manager, mgr, is made and before mgr.Start, and not in a goroutine. " +
		"They are for the manager's webhook server, and add a check to its /readyz, which the pod's readinessProbe should ask. " +
		"If another server listens on port " + s.port + ", drop WithWebhookServer, and give that server provider.ServerTLS(certs) or the files of file.Mirror."
	if !s.hasWebhook() {
		text = "Run these lines before the server on port " + s.port + " starts, and not in a goroutine, with the program's context ctx and its *rest.Config cfg. " +
			"They keep the certificate in files, which is how k8s.io/apiserver takes it. If the server takes a tls.Config, apply provider.ServerTLS(certs) to that, and drop the files."
	}
	if len(s.siblings) > 1 {
		text += " The program has several servers, so give each one's lines a block of their own."
	}
	return text
}
