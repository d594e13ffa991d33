package setup

import (
	"fmt"
	"strings"

	"github.com/livecert/livecert/cmd/livecert/internal/command"
)

// A report is the command's output, and as JSON part of its interface.
type report struct {
	Mode    mode     `json:"mode"`
	Servers []plan   `json:"servers"`
	LeftOut []string `json:"leftOut,omitempty"`
}

// A plan is what to do for one server.
type plan struct {
	Namespace       string   `json:"namespace"`
	Services        []string `json:"services"`
	Workloads       []string `json:"workloads"`
	ServiceAccounts []string `json:"serviceAccounts"`
	Secret          string   `json:"secret"`
	SecretFrom      string   `json:"secretFrom"`
	Targets         []string `json:"targets"`

	Imports []string  `json:"imports"`
	Go      string    `json:"go"`
	Markers string    `json:"markers,omitempty"`
	RBAC    string    `json:"rbac,omitempty"`
	Remove  []removal `json:"remove,omitempty"`
	Notes   []string  `json:"notes,omitempty"`

	scaffold bool
}

func (r report) roles() string {
	var out strings.Builder
	for _, p := range r.Servers {
		out.WriteString(p.RBAC)
	}
	return out.String()
}

func (r report) notes() string {
	var out strings.Builder
	for _, p := range r.Servers {
		for _, note := range p.Notes {
			command.Wrap(&out, "Note: ", note)
		}
	}
	return out.String()
}

func (r report) omissions() string {
	var out strings.Builder
	for _, why := range r.LeftOut {
		command.Wrap(&out, "Left out: ", why)
	}
	return out.String()
}

// text is Markdown, whose fences show where the lines to paste begin and end.
func (r report) text() string {
	var out page
	for _, p := range r.Servers {
		p.writeFound(&out)
		p.writeGo(&out)
		p.writeRBAC(&out)
		p.writeChanges(&out)
	}
	return strings.TrimRight(out.String()+r.omissions(), "\n") + "\n"
}

type page struct{ strings.Builder }

func (p *page) paragraph(text string) {
	command.Wrap(&p.Builder, "", text)
	p.WriteString("\n")
}

// block leaves the tabs of code alone. What made it has quoted every name.
func (p *page) block(language, code string) {
	p.WriteString("```" + language + "\n" + code + "```\n\n")
}

// where picks the wording for a kubebuilder project, or else the general one.
func (p plan) where(scaffold, general string) string {
	if p.scaffold {
		return scaffold
	}
	return general
}

func (p plan) writeFound(out *page) {
	out.paragraph(fmt.Sprintf("# %s in the namespace %s", strings.Join(p.Workloads, ", "), p.Namespace))
	command.Wrap(&out.Builder, "- Service:        ", strings.Join(p.Services, ", "))
	command.Wrap(&out.Builder, "- ServiceAccount: ", strings.Join(p.ServiceAccounts, ", "))
	command.Wrap(&out.Builder, "- Secret:         ", fmt.Sprintf("%s (%s)", p.Secret, p.SecretFrom))
	out.WriteString("\n")
}

func (p plan) writeGo(out *page) {
	out.paragraph("## 1. Go")
	out.paragraph(p.where("Add these imports to cmd/main.go:", "Add those of these imports that you lack:"))
	out.block("go", strings.Join(p.Imports, "\n")+"\n")
	out.paragraph(p.where(`Paste this at the top of its first block under if os.Getenv("ENABLE_WEBHOOKS") != "false":`,
		"Paste this between making the manager, mgr, and starting it:"))
	out.block("go", p.Go)
	out.paragraph(`Then run "go mod tidy". To run the program outside a pod, set POD_NAMESPACE=` + p.Namespace + ".")
}

func (p plan) writeRBAC(out *page) {
	out.paragraph("## 2. RBAC")
	if p.Markers == "" {
		out.paragraph(p.where("Append this to config/rbac/role_binding.yaml:", "Add this to the manifests:"))
		out.block("yaml", p.RBAC)
		return
	}
	out.paragraph(`Put these markers after the imports, between empty lines, and run "make manifests". If other markers of yours give a namespace, spell it as they do.`)
	out.block("go", p.Markers)
	if p.RBAC != "" {
		out.paragraph("They make a role that is not bound yet. Append this to config/rbac/role_binding.yaml:")
		out.block("yaml", p.RBAC)
	}
}

func (p plan) writeChanges(out *page) {
	out.paragraph("## 3. Manifests")
	for _, r := range p.Remove {
		verb := "Remove"
		if r.Optional {
			verb = "You may remove"
		}
		command.Wrap(&out.Builder, "- ", fmt.Sprintf("%s %s. %s.", verb, r.What, strings.ToUpper(r.Why[:1])+r.Why[1:]))
		if r.How != "" {
			command.Wrap(&out.Builder, "  ", r.How)
		}
	}
	for _, note := range p.Notes {
		command.Wrap(&out.Builder, "- ", note)
	}
	if len(p.Remove)+len(p.Notes) == 0 {
		out.WriteString("Nothing else has to change.\n")
	}
	out.WriteString("\n")
}
