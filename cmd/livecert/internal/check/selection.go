package check

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/livecert/livecert/internal/kube/target"
)

// kinds are those whose objects make the API server call another server.
var kinds = []target.Kind{target.ValidatingWebhook, target.MutatingWebhook, target.CRD, target.APIService}

// A selection is one object or, if it has no name, all objects of its kind.
type selection struct {
	kind target.Kind
	name string
}

// String returns KIND or KIND/NAME, as kubectl takes it.
func (s selection) String() string {
	kind := strings.ToLower(string(s.kind))
	if s.name == "" {
		return kind
	}
	return kind + "/" + s.name
}

// parseKind takes the singular or the plural, with or without the API group.
func parseKind(word string) (target.Kind, bool) {
	for _, kind := range kinds {
		plural := strings.TrimSuffix(strings.ToLower(word), "."+kind.Resource().Group)
		singular := strings.TrimSuffix(plural, "s")
		if strings.EqualFold(singular, string(kind)) || (singular == "crd" && kind == target.CRD) {
			return kind, true
		}
	}
	return "", false
}

// parseSelections takes the spellings that kubectl takes and prints. A word
// after a bare KIND is a name, unless it is a kind itself.
func parseSelections(args []string) ([]selection, error) {
	var selections []selection
	if len(args) == 0 {
		for _, kind := range kinds {
			selections = append(selections, selection{kind: kind})
		}
		return selections, nil
	}

	var bareKind target.Kind
	for _, arg := range args {
		word, name, hasSlash := strings.Cut(arg, "/")
		kind, isKind := parseKind(word)
		switch {
		case isKind && !hasSlash:
			bareKind = kind
			selections = append(selections, selection{kind: kind})
		case isKind && name != "":
			bareKind = ""
			selections = append(selections, selection{kind: kind, name: name})
		case bareKind != "" && !hasSlash && word != "":
			// The first name narrows the bare KIND before it.
			if last := len(selections) - 1; selections[last].name == "" {
				selections = selections[:last]
			}
			selections = append(selections, selection{kind: bareKind, name: word})
		default:
			return nil, fmt.Errorf("%q is not KIND or KIND/NAME, where KIND is validatingwebhookconfiguration, mutatingwebhookconfiguration, crd or apiservice", arg)
		}
	}
	// An object is not checked a second time if its whole kind is.
	all := slices.Clone(selections)
	return slices.DeleteFunc(selections, func(s selection) bool {
		return s.name != "" && slices.Contains(all, selection{kind: s.kind})
	}), nil
}

// completeObjects offers the shell the names of objects after "KIND/" or a bare
// KIND, and otherwise the kinds.
func (o *options) completeObjects(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	var offers []string
	word, _, hasSlash := strings.Cut(typed, "/")
	if kind, ok := parseKind(word); ok && hasSlash {
		for _, name := range o.connection.Names(cmd.Context(), kind.Resource(), "") {
			offers = append(offers, word+"/"+name)
		}
		return offers, cobra.ShellCompDirectiveNoFileComp
	}
	for _, arg := range slices.Backward(args) {
		if kind, ok := parseKind(arg); ok {
			return o.connection.Names(cmd.Context(), kind.Resource(), ""), cobra.ShellCompDirectiveNoFileComp
		}
	}
	for _, kind := range kinds {
		offers = append(offers, selection{kind: kind}.String())
	}
	return append(offers, "crd"), cobra.ShellCompDirectiveNoFileComp
}
