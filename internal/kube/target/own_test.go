package target_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/testing/testcerts"
)

func member(t *testing.T, spec target.Spec, manifest string) target.Member {
	t.Helper()
	return target.Member{Spec: spec, Object: parse(t, spec, manifest)}
}

func ownIn(members ...target.Member) target.Own {
	return target.OwnWebhooks(members, func(host string) bool { return host == "ours" })
}

func TestIntercepting(t *testing.T) {
	const (
		ours       = `clientConfig: {url: "https://ours"}, `
		everything = `rules: [{operations: ["*"], apiGroups: ["*"], apiVersions: ["*"], resources: ["*"]}]`
		onCRDs     = `rules: [{operations: [%s], apiGroups: [apiextensions.k8s.io], apiVersions: [%s], resources: [customresourcedefinitions], scope: %q}]`
		byLabel    = ", namespaceSelector: {matchLabels: {guarded: all}}"
		byName     = ", namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %s}}"
		conditions = ", matchConditions: [{name: a, expression: 'true'}]"
	)
	crd := member(t, named(target.CRD), "metadata: {labels: {app: shop}}")
	key := target.ConfigMapKey("shop", "x", "ca")
	empty, filled := member(t, key, "{}"), member(t, key, fmt.Sprintf("data: {ca: %q}", testcerts.NewCA("a").CertPEM()))
	for name, c := range map[string]struct {
		entry string
		m     target.Member
		want  bool
	}{
		"everything":                       {ours + everything, crd, true},
		"another server":                   {`clientConfig: {url: "https://theirs"}, ` + everything, crd, false},
		"failing open":                     {ours + everything + ", failurePolicy: Ignore", crd, false},
		"a webhook configuration":          {ours + everything, member(t, named(target.MutatingWebhook), "{}"), false},
		"a missing object":                 {ours + everything, target.Member{Spec: crd.Spec}, false},
		"updates":                          {ours + fmt.Sprintf(onCRDs, "UPDATE", "v1", "Cluster"), crd, true},
		"only creations":                   {ours + fmt.Sprintf(onCRDs, "CREATE", "v1", "*"), crd, false},
		"another scope":                    {ours + fmt.Sprintf(onCRDs, "UPDATE", "v1", "Namespaced"), crd, false},
		"another resource":                 {ours + fmt.Sprintf(onCRDs, "UPDATE", "v1", "*"), empty, false},
		"exactly another version":          {ours + fmt.Sprintf(onCRDs, "UPDATE", "v2", "*") + ", matchPolicy: Exact", crd, false},
		"its labels":                       {ours + everything + ", objectSelector: {matchLabels: {app: shop}}", crd, true},
		"other labels":                     {ours + everything + ", objectSelector: {matchLabels: {app: other}}", crd, false},
		"no namespace exempts a CRD":       {ours + everything + fmt.Sprintf(byName, "other"), crd, true},
		"its namespace":                    {ours + everything + fmt.Sprintf(byName, "shop"), filled, true},
		"another namespace":                {ours + everything + fmt.Sprintf(byName, "other"), empty, false},
		"unknown labels, and no CA":        {ours + everything + byLabel, empty, true},
		"unknown labels, and a CA":         {ours + everything + byLabel, filled, false},
		"unevaluated conditions, no CA":    {ours + everything + conditions, empty, true},
		"unevaluated conditions, and a CA": {ours + everything + conditions, filled, false},
	} {
		own := ownIn(member(t, named(target.ValidatingWebhook), "webhooks: [{name: gate, "+c.entry+"}]"))
		assert.Equal(t, c.want, own.Intercepting(c.m) == "gate", name)
	}
}

func TestConverting(t *testing.T) {
	gateways := schema.GroupVersionResource{Group: "example.com", Version: "v2", Resource: "gateways"}
	crd := func(name, host string) target.Member {
		return member(t, target.Named(target.CRD, name), `spec: {conversion: {strategy: Webhook, webhook: {clientConfig: {url: "https://`+host+`"}}}}`)
	}
	ours, failed := crd("gateways.example.com", "ours"), apierrors.NewInternalError(errors.New("any text"))
	for name, c := range map[string]struct {
		crd  target.Member
		err  error
		want bool
	}{
		"a 500":            {ours, failed, true},
		"a 429":            {ours, apierrors.NewTooManyRequests("any text", 1), true},
		"no answer":        {ours, context.DeadlineExceeded, true},
		"RBAC":             {ours, apierrors.NewForbidden(gateways.GroupResource(), "x", failed), false},
		"not read yet":     {ours, target.ErrUnread, false},
		"read":             {ours, nil, false},
		"another server":   {crd("gateways.example.com", "theirs"), failed, false},
		"another resource": {crd("routes.example.com", "ours"), failed, false},
	} {
		field := target.Member{Spec: target.Field(gateways, "shop", "x", []string{"spec", "ca"}), ReadErr: c.err}
		assert.Equal(t, c.want, ownIn(c.crd, field).Converting(field), name)
	}
}
