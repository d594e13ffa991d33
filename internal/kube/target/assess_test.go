package target_test

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/provider"
)

const (
	onEverything = `rules: [{operations: ["*"], apiGroups: ["*"], apiVersions: ["*"], resources: ["*"]}]`
	callsUs      = `clientConfig: {url: "https://ours"}`
	callsThem    = `clientConfig: {url: "https://theirs"}`
	threeEntries = "webhooks: [{name: a, " + callsUs + ", " + onEverything + "}, {name: b, " + callsThem + ", " + onEverything + "}, {name: c, " + callsUs + "}]"
)

var (
	hooks     = target.Named(target.ValidatingWebhook, "x")
	errDenied = errors.New("denied")
	watcher   = target.Server{Covers: func(host string) bool { return host == "ours" }}
)

func writerThatFails(err error) target.Server {
	return target.Server{Covers: watcher.Covers, WriteErr: func(*target.Object) error { return err }}
}

func decode(t *testing.T, spec target.Spec, manifest string) *target.Object {
	t.Helper()
	data, err := yaml.ToJSON([]byte("kind: Any\n" + manifest))
	require.NoError(t, err)
	o, err := spec.Decode(data)
	require.NoError(t, err)
	return o
}

func crdCalling(host, versions string) string {
	return `spec: {versions: [` + versions + `], conversion: {strategy: Webhook, webhook: {clientConfig: {url: "https://` + host + `"}}}}`
}

func namesOf(bundles []target.Bundle) (names string) {
	for _, b := range bundles {
		names += "[" + b.Name + "]"
	}
	return names
}

func TestWhatTheAPIServerNeverCalls(t *testing.T) {
	for manifest, want := range map[string]string{
		"webhooks: [{" + onEverything + "}]": "",
		"webhooks: [{}]":                     "it has no rules",
		"webhooks: [{rules: [{apiGroups: [admissionregistration.k8s.io]}]}]":                     "its rules match only admissionregistration.k8s.io, which is exempt from webhooks",
		"webhooks: [{rules: [{apiGroups: [admissionregistration.k8s.io]}, {apiGroups: [a]}]}]":   "",
		"webhooks: [{" + onEverything + ", matchConditions: [{expression: 'false'}]}]":           "one of its matchConditions is false",
		"webhooks: [{" + onEverything + ", matchConditions: [{expression: 'false || object'}]}]": "",
	} {
		assert.Equal(t, want, decode(t, hooks, manifest).Bundles[0].NeverCalled, manifest)
	}
	crd := target.Named(target.CRD, "x")
	assert.False(t, decode(t, crd, crdCalling("ours", "{name: v1}")).Bundles[0].IsCalled())
	assert.True(t, decode(t, crd, crdCalling("ours", "{name: v1}, {name: v2}")).Bundles[0].IsCalled())
}

func TestWhoHasASay(t *testing.T) {
	crd, key := target.Named(target.CRD, "x"), target.ConfigMapKey("shop", "x", "ca")
	field := target.Field(target.ConfigMap.Resource(), "shop", "x", []string{"data", "ca"})
	holding := func(text string) string { return fmt.Sprintf("data: {ca: %q}", text) }
	inBase64 := func(text string) string { return holding(base64.StdEncoding.EncodeToString([]byte(text))) }
	for name, c := range map[string]struct {
		object                 *target.Object
		writeErr               error
		ours, callers, problem string
		hasSay                 bool
	}{
		"entries by host":         {object: decode(t, hooks, threeEntries), ours: "[a][c]", callers: "[a]", hasSay: true},
		"by name":                 {object: decode(t, hooks.WithEntries([]string{"b"}), threeEntries), ours: "[b]", callers: "[b]", hasSay: true},
		"and one that is missing": {object: decode(t, hooks.WithEntries([]string{"a", "z"}), threeEntries), ours: "[a]", callers: "[a]", problem: "no webhook entry named z", hasSay: true},
		"all entries":             {object: decode(t, hooks.WithAllEntries(), threeEntries), ours: "[a][b][c]", callers: "[a][b]", hasSay: true},
		"the last choice counts":  {object: decode(t, hooks.WithAllEntries().WithEntries([]string{"c"}), threeEntries), ours: "[c]"},
		"none covered":            {object: decode(t, hooks, "webhooks: [{"+callsThem+"}]"), problem: "which call theirs:"},
		"another server's CRD":    {object: decode(t, crd, crdCalling("theirs", "{}, {}")), problem: "which call theirs:"},
		"a CRD with one version":  {object: decode(t, crd, crdCalling("ours", "{}")), ours: "[]"},
		"an insecure APIService":  {object: decode(t, target.Named(target.APIService, "x"), "spec: {insecureSkipTLSVerify: true, service: {name: a}}"), problem: "insecureSkipTLSVerify"},

		"optional":                {object: decode(t, hooks.AsOptional(), threeEntries), ours: "[a][c]", callers: "[a]", hasSay: true},
		"unwritable":              {object: decode(t, hooks, threeEntries), writeErr: errDenied, ours: "[a][c]", callers: "[a]", hasSay: true},
		"optional and unwritable": {object: decode(t, hooks.AsOptional(), threeEntries), writeErr: errDenied, ours: "[a][c]"},
		"missing":                 {object: hooks.Absent()},
		"unreadable":              {object: hooks.Unread(errDenied), hasSay: true},
		"optional and unreadable": {object: hooks.AsOptional().Unread(errDenied)},
		"optional and not read":   {object: hooks.AsOptional().Unread(target.ErrUnread), hasSay: true},

		"a key that is not there": {object: decode(t, key, ""), ours: "[]", callers: "[]", hasSay: true},
		"a blank key":             {object: decode(t, key, holding(" \n")), ours: "[]", callers: "[]", hasSay: true},
		"a key with other text":   {object: decode(t, key, holding("debug: true")), problem: "no PEM in it"},
		"a blank field":           {object: decode(t, field, holding("Cg==")), ours: "[]", callers: "[]", hasSay: true},
		"a field with a bundle":   {object: decode(t, field, inBase64(theirs)), ours: "[]", callers: "[]", hasSay: true},
		"a field with a password": {object: decode(t, field, inBase64("hunter2")), problem: "no PEM in it"},
		"a field with other text": {object: decode(t, field, holding("<fill me in>")), problem: "no PEM in it"},
		"a field with plain PEM":  {object: decode(t, field, holding(theirs)), problem: "add PlainPEM()"},
		"a placeholder caBundle":  {object: decode(t, target.Named(target.Provider, "x"), `spec: {url: "https://ours", caBundle: <fill me in>}`), ours: "[]", callers: "[]", hasSay: true},
	} {
		t.Run(name, func(t *testing.T) {
			a := target.Assess([]*target.Object{c.object}, writerThatFails(c.writeErr))[0]
			assert.Equal(t, c.ours, namesOf(a.Ours))
			assert.Equal(t, c.callers, namesOf(a.Callers))
			assert.Equal(t, c.hasSay, a.HasSay())
			if c.problem == "" {
				require.NoError(t, a.Problem)
			} else {
				require.ErrorContains(t, a.Problem, c.problem)
			}
		})
	}
}

func TestEachReporterKeepsItsReasonsAndSubjects(t *testing.T) {
	selector := target.Named(target.MutatingWebhook, "").Matching("app=shop")
	all := target.Assess([]*target.Object{
		decode(t, hooks, threeEntries),
		decode(t, selector, "metadata: {name: ours}\nwebhooks: [{name: idle, "+callsUs+"}]"),
		decode(t, selector, "metadata: {name: theirs}\nwebhooks: [{"+callsThem+"}]"),
		target.Named(target.CRD, "gone").Absent(),
		target.Named(target.CRD, "optional").AsOptional().Absent(),
		target.Named(target.CRD, "denied").Unread(errDenied),
	}, watcher)
	report := func(reporter target.Reporter) (lines []string, verdicts []provider.Verdict) {
		verdicts, conditions := all.Verdicts(reporter,
			func(*target.Assessment, *target.Bundle) error { return errDenied },
			func(*target.Assessment, *target.Bundle) bool { return false })
		for _, c := range append(all.Conditions(reporter), conditions...) {
			lines = append(lines, string(c.Reason)+" "+c.Subject)
		}
		return lines, verdicts
	}

	lines, verdicts := report(target.Guard)
	assert.Equal(t, []string{
		`HostNotCovered entry "b" of ValidatingWebhookConfiguration/x`,
		"TargetUnusable MutatingWebhookConfiguration/ours",
		"HostNotCovered MutatingWebhookConfiguration/theirs",
		"TargetMissing CustomResourceDefinition/gone",
		"TargetFailed CustomResourceDefinition/denied",
		"TargetRefuses ValidatingWebhookConfiguration/x",
	}, lines)
	require.Len(t, verdicts, 6)
	assert.Equal(t, provider.Verdict{Target: "MutatingWebhookConfiguration/theirs", Optional: true}, verdicts[2], "another server's object raises no alert")

	lines, verdicts = report(target.Rotator)
	assert.Equal(t, []string{
		`HostNotCovered entry "b" of ValidatingWebhookConfiguration/x`,
		"TargetUnusable MutatingWebhookConfiguration/ours",
		"TargetUnusable MutatingWebhookConfiguration/theirs",
		"TargetMissing CustomResourceDefinition/gone",
		"TargetFailed CustomResourceDefinition/denied",
		`TargetRefuses entry "a" of ValidatingWebhookConfiguration/x`,
	}, lines)
	assert.Len(t, verdicts, 5)
}

func TestTheGateOpensAfterAnUnbrokenHoldAndStaysOpen(t *testing.T) {
	var gate target.Gate
	for i, step := range []struct {
		at       time.Duration
		obstacle error
		recheck  time.Duration
		open     bool
	}{
		{at: 0, obstacle: errDenied},
		{at: 5, recheck: 10},
		{at: 14, obstacle: errDenied},
		{at: 15, recheck: 10},
		{at: 24, recheck: 1},
		{at: 25, open: true},
		{at: 26, obstacle: errDenied, open: true},
	} {
		notReady, recheck := gate.Update(step.obstacle, step.at, 10)
		assert.Equal(t, step.open, notReady == nil, "step %d", i)
		assert.Equal(t, step.open, gate.IsOpen(), "step %d", i)
		assert.Equal(t, step.recheck, recheck, "step %d", i)
	}
}

func TestAnotherInjectorsWriteMayWaitForOurWebhook(t *testing.T) {
	const (
		gate       = callsUs + ", " + onEverything
		onCRDs     = callsUs + `, rules: [{operations: [%s], apiGroups: [apiextensions.k8s.io], apiVersions: [%s], resources: [customresourcedefinitions], scope: %q}]`
		byLabel    = ", namespaceSelector: {matchLabels: {guarded: all}}"
		byName     = ", namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %s}}"
		conditions = ", matchConditions: [{name: a, expression: 'true'}]"
	)
	crd := decode(t, target.Named(target.CRD, "x"), "metadata: {labels: {app: shop}}")
	key := target.ConfigMapKey("shop", "x", "ca")
	empty, filled := decode(t, key, ""), decode(t, key, fmt.Sprintf("data: {ca: %q}", theirs))
	for name, c := range map[string]struct {
		entry  string
		object *target.Object
		want   bool
	}{
		"everything":                       {gate, crd, true},
		"another server":                   {callsThem + ", " + onEverything, crd, false},
		"failing open":                     {gate + ", failurePolicy: Ignore", crd, false},
		"switched off":                     {gate + ", matchConditions: [{expression: 'false'}]", empty, false},
		"a webhook configuration":          {gate, decode(t, target.Named(target.MutatingWebhook, "x"), ""), false},
		"a missing object":                 {gate, crd.Spec.Absent(), false},
		"updates":                          {fmt.Sprintf(onCRDs, "UPDATE", "v1", "Cluster"), crd, true},
		"only creations":                   {fmt.Sprintf(onCRDs, "CREATE", "v1", "*"), crd, false},
		"another scope":                    {fmt.Sprintf(onCRDs, "UPDATE", "v1", "Namespaced"), crd, false},
		"another resource":                 {fmt.Sprintf(onCRDs, "UPDATE", "v1", "*"), empty, false},
		"exactly another version":          {fmt.Sprintf(onCRDs, "UPDATE", "v2", "*") + ", matchPolicy: Exact", crd, false},
		"its labels":                       {gate + ", objectSelector: {matchLabels: {app: shop}}", crd, true},
		"other labels":                     {gate + ", objectSelector: {matchLabels: {app: other}}", crd, false},
		"no namespace exempts a CRD":       {gate + fmt.Sprintf(byName, "other"), crd, true},
		"its namespace":                    {gate + fmt.Sprintf(byName, "shop"), filled, true},
		"another namespace":                {gate + fmt.Sprintf(byName, "other"), empty, false},
		"unknown labels, and no CA":        {gate + byLabel, empty, true},
		"unknown labels, and a CA":         {gate + byLabel, filled, false},
		"unevaluated conditions, no CA":    {gate + conditions, empty, true},
		"unevaluated conditions, and a CA": {gate + conditions, filled, false},
	} {
		all := target.Assess([]*target.Object{decode(t, hooks, "webhooks: [{name: gate, "+c.entry+"}]"), c.object}, watcher)
		assert.Equal(t, c.want, all[1].Deferred != "", name)
	}
}

func TestOurOwnWriteWaitsForOurWebhookOnlyIfItFailedThere(t *testing.T) {
	objects := []*target.Object{decode(t, hooks, threeEntries), decode(t, target.ConfigMapKey("shop", "x", "ca"), "")}
	deferred := func(err error) string { return target.Assess(objects, writerThatFails(err))[1].Deferred }
	assert.Contains(t, deferred(apierrors.NewInternalError(errors.New(`failed calling webhook "a": no endpoints`))), "our own webhook a,")
	assert.Empty(t, deferred(apierrors.NewInternalError(errors.New(`failed calling webhook "b": no endpoints`))))
	assert.Empty(t, deferred(errDenied))
	assert.Empty(t, deferred(nil))
}

func TestAReadMayWaitForOurConversionWebhook(t *testing.T) {
	gateways := schema.GroupVersionResource{Group: "example.com", Version: "v2", Resource: "gateways"}
	crd := func(name, host string) *target.Object {
		return decode(t, target.Named(target.CRD, name), crdCalling(host, "{}, {}"))
	}
	ours, failed := crd("gateways.example.com", "ours"), apierrors.NewInternalError(errors.New("any text"))
	for name, c := range map[string]struct {
		crd  *target.Object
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
		field := target.Field(gateways, "shop", "x", []string{"spec", "ca"}).Unread(c.err)
		assert.Equal(t, c.want, target.Assess([]*target.Object{c.crd, field}, watcher)[1].Deferred != "", name)
	}
}
