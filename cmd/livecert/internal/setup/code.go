package setup

import (
	"fmt"
	"strconv"
	"strings"
)

const module = "github.com/livecert/livecert"

// goImports returns import specs, as they stand in an import block.
func goImports(s *server, mode mode) []string {
	paths := []string{module, module + "/cabundle", module + "/provider/secret"}
	if mode == rotator {
		paths = []string{module, module + "/cabundle", module + "/rotator", "k8s.io/apimachinery/pkg/types"}
	}
	specs := make([]string, len(paths))
	for i, path := range paths {
		specs[i] = strconv.Quote(path)
	}
	if !s.isScaffold() {
		specs = append(specs, `utilruntime "k8s.io/apimachinery/pkg/util/runtime"`)
	}
	return specs
}

// goLines names no namespace, so that the program works in whichever it is installed.
func goLines(s *server, mode mode) string {
	var out strings.Builder
	line := func(format string, args ...any) { fmt.Fprintf(&out, format+"\n", args...) }
	if mode == rotator {
		line("certs, err := rotator.New(mgr.GetConfig(), rotator.Options{")
		if names := s.serviceNames(); len(names) == 1 {
			line("\tSecret:  types.NamespacedName{Name: %q},", s.secret.name)
			line("\tService: types.NamespacedName{Name: %q},", names[0])
		} else {
			line("\tSecret:   types.NamespacedName{Name: %q},", s.secret.name)
			line("\tServices: []types.NamespacedName{{Name: %s}},", quoted(names, "}, {Name: "))
		}
	} else {
		line("issued, err := secret.New(mgr.GetConfig(), secret.Options{Names: []string{%q}})", s.secret.name)
		line("utilruntime.Must(err)")
		line("certs, err := cabundle.Guard(mgr.GetConfig(), issued, cabundle.GuardOptions{")
	}
	if mode == inject {
		line("\tInject: true,")
	}
	line("\tTargets: []cabundle.Target{")
	for _, t := range s.targets {
		line("\t\tcabundle.%s(%q)%s,", t.constructor, t.GetName(), t.narrowing())
	}
	line("\t},\n})")
	line("utilruntime.Must(err)")
	line("utilruntime.Must(livecert.AddToManager(mgr, certs, livecert.WithWebhookServer()))")
	return out.String()
}

// narrowing lists the server's own entries where others call another server,
// which would otherwise be warned of.
func (t *share) narrowing() string {
	if len(t.own) == len(t.entries) {
		return ""
	}
	var names []string
	for _, e := range t.own {
		names = append(names, e.Name)
	}
	return ".Entries(" + quoted(names, ", ") + ")"
}

func quoted(names []string, separator string) string {
	literals := make([]string, len(names))
	for i, name := range names {
		literals[i] = strconv.Quote(name)
	}
	return strings.Join(literals, separator)
}
