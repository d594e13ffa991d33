package setup

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/livecert/livecert/internal/kube/target"
)

const module = "github.com/livecert/livecert"

// mirrorLines serve a program without a manager, such as one built on k8s.io/apiserver.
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

// goLines names no namespace, so that the program works in whichever it is installed.
func goLines(s *server, mode mode) string {
	var out strings.Builder
	line := func(format string, args ...any) { fmt.Fprintf(&out, format+"\n", args...) }
	config := "cfg"
	if s.hasWebhook() {
		config = "mgr.GetConfig()"
	}
	if mode == rotator {
		line("certs, err := rotator.New(%s, rotator.Options{", config)
		if names := s.services; len(names) == 1 {
			line("\tSecret:  types.NamespacedName{Name: %q},", s.secret.name)
			line("\tService: types.NamespacedName{Name: %q},", names[0])
		} else {
			line("\tSecret:   types.NamespacedName{Name: %q},", s.secret.name)
			line("\tServices: []types.NamespacedName{%s},", join(names, func(name string) string { return fmt.Sprintf("{Name: %q}", name) }))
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
	return "/var/run/livecert", false
}
