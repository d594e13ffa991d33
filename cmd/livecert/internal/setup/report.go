package setup

import (
	"fmt"
	"strings"

	"github.com/livecert/livecert/cmd/livecert/internal/command"
)

// A report is the command's output. Its JSON form is part of the command's interface.
type report struct {
	Mode    mode     `json:"mode"`
	Servers []*plan  `json:"servers"`
	LeftOut []string `json:"leftOut,omitempty"`

	// incomplete is set if the API server may call something that was left out.
	incomplete bool
}

// A plan is what to do for one server.
type plan struct {
	Namespace       string   `json:"namespace"`
	Services        []string `json:"services"`
	Workloads       []string `json:"workloads"`
	Port            string   `json:"port"`
	ServiceAccounts []string `json:"serviceAccounts"`
	Secret          string   `json:"secret"`
	SecretFrom      string   `json:"secretFrom"`
	Targets         []string `json:"targets"`

	Notes   []string  `json:"notes,omitempty"`
	Remove  []removal `json:"remove,omitempty"`
	Imports []string  `json:"imports"`
	// Where says where in the program Go belongs.
	Where   string `json:"where"`
	Go      string `json:"go"`
	Markers string `json:"markers,omitempty"`
	RBAC    string `json:"rbac,omitempty"`
}

// A removal is something to take out of the manifests.
type removal struct {
	What string `json:"what"`
	Why  string `json:"why"`
}

func newPlan(m *manifests, s *server, mode mode, asMarkers bool) (p *plan, err error) {
	p = &plan{
		Namespace:       s.namespace(),
		Services:        s.services,
		Workloads:       []string{s.workload.GetKind() + "/" + s.workload.GetName()},
		Port:            s.port,
		ServiceAccounts: []string{s.account()},
		Secret:          s.secret.name,
		SecretFrom:      s.secret.from,
		Targets:         distinct(s.targets, func(t *caller) string { return t.spec().String() }),
		Imports:         goImports(s, mode),
		Where:           placement(s),
		Go:              goLines(s, mode),
	}
	advise(m, s, mode, p)
	if asMarkers {
		p.Markers = markers(rulesFor(s, mode))
		p.RBAC, err = markerBindings(m, s)
	} else {
		p.RBAC = roles(s, rulesFor(s, mode))
	}
	return p, err
}

func (r *report) leaveOut(what string, why error, mayBeCalled bool) {
	r.LeftOut = append(r.LeftOut, what+": "+why.Error())
	r.incomplete = r.incomplete || mayBeCalled
}

// writeMarkdown puts what can break the install first, and the RBAC last. The fences
// show where the lines to paste begin and end.
func (r *report) writeMarkdown(page *command.Page) {
	for _, why := range r.LeftOut {
		paragraph(page, "Left out: "+why+".")
	}
	for _, p := range r.Servers {
		paragraph(page, fmt.Sprintf("# %s, port %s, in the namespace %s", p.Workloads[0], p.Port, p.Namespace))
		page.Wrap("- Service:        ", strings.Join(p.Services, ", "))
		page.Wrap("- ServiceAccount: ", p.ServiceAccounts[0])
		page.Wrap("- Secret:         ", fmt.Sprintf("%s (%s)", p.Secret, p.SecretFrom))
		page.WriteString("\n## Manifests\n\n")
		p.writeChanges(page)
		page.WriteString("\n## Go\n\n")
		codeBlock(page, "Add those of these imports that you lack:", "go", strings.Join(p.Imports, "\n")+"\n")
		codeBlock(page, p.Where, "go", p.Go)
		paragraph(page, `Then run "go mod tidy". To run the program outside a pod, set POD_NAMESPACE=`+p.Namespace+".")
	}
	paragraph(page, "# RBAC")
	for _, p := range r.Servers {
		subject := fmt.Sprintf("For port %s of %s, ", p.Port, p.Workloads[0])
		codeBlock(page, subject+"put these markers into a Go file, between empty lines, and run controller-gen. "+
			"If other markers of yours give a namespace, spell it as they do.", "go", p.Markers)
		codeBlock(page, subject+"add this to the manifests:", "yaml", p.RBAC)
	}
}

// writeRoles keeps all that is not RBAC apart, so that roles can be piped into kubectl.
func (r *report) writeRoles(roles, warnings *command.Page) {
	for _, why := range r.LeftOut {
		warnings.Wrap("Left out: ", why)
	}
	for _, p := range r.Servers {
		p.writeChanges(warnings)
		roles.WriteString(p.RBAC)
	}
}

func (p *plan) writeChanges(page *command.Page) {
	for _, note := range p.Notes {
		page.Wrap("- ", note)
	}
	for _, r := range p.Remove {
		page.Wrap("- ", fmt.Sprintf("Remove %s. %s.", r.What, r.Why))
	}
	if len(p.Remove)+len(p.Notes) == 0 {
		page.Wrap("- ", "These manifests show nothing that must go.")
	}
}

func paragraph(page *command.Page, text string) {
	page.Wrap("", text)
	page.WriteString("\n")
}

// codeBlock prints nothing without code. It leaves the code's tabs alone, which is safe
// because every name in the code is quoted.
func codeBlock(page *command.Page, introduction, language, code string) {
	if code != "" {
		paragraph(page, introduction)
		page.WriteString("```" + language + "\n" + code + "```\n\n")
	}
}

// distinct returns the text of each item, in order and without repeats.
func distinct[T any](items []T, text func(T) string) (texts []string) {
	seen := map[string]bool{}
	for _, item := range items {
		if t := text(item); !seen[t] {
			seen[t] = true
			texts = append(texts, t)
		}
	}
	return texts
}

func join[T any](items []T, text func(T) string) string {
	return strings.Join(distinct(items, text), ", ")
}
