package target

import (
	"crypto/x509"
	"errors"
	"maps"
	"reflect"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"

	"github.com/livecert/livecert/internal/pki/pemread"
	"github.com/livecert/livecert/internal/pki/trust"
)

// Values of [Object.ReadErr] that are not the API server's.
var (
	// ErrUnread stands until the API server has answered for the first time.
	ErrUnread = errors.New("it has not been read yet")
	// ErrWrongScope is wrapped for a Field that lacks the namespace which its
	// resource needs, or has one that it cannot have.
	ErrWrongScope = errors.New("the namespace does not fit the resource")
)

// Values of [Object.Unusable] that callers tell apart.
var (
	// ErrNoWebhook is for an object that needs no bundle, since nobody is called through it.
	ErrNoWebhook = errors.New("it has no place for a CA bundle")
	// ErrInsecure is for an APIService that is called without verification.
	ErrInsecure = errors.New("spec.insecureSkipTLSVerify is set, which rules out a caBundle: remove it")
)

// An Object is one version of an object that holds bundles. A target that has no
// object, or that could not be read, is an Object too, so it is never overlooked.
// Nobody modifies an Object once it has been handed out.
type Object struct {
	// Spec names this one object, even if a selector matched it. Its String is
	// unique among a provider's objects.
	Spec Spec
	// ReadErr is set unless the object, or its absence, is known.
	ReadErr error
	// Exists says whether the object was found. The fields below are empty otherwise.
	Exists bool

	ResourceVersion string
	Labels          map[string]string
	// Annotations lacks kubectl's copy of the whole object.
	Annotations map[string]string
	// AnnotationBytes is the size of all the annotations, which the API server limits.
	AnnotationBytes int

	Bundles []Bundle
	// Unusable says why no bundle can be stored in the object. An insecure
	// APIService still has a Bundle, which says what it calls.
	Unusable error

	// LastWrites changes with the object, but not with its status, which for an
	// APIService changes with each restart. It is empty without managed fields.
	LastWrites string
	// LastWriter is the field manager of the latest write that left a name.
	LastWriter string
	// TakenList warns that our write made us the manager of someone's whole list.
	TakenList string

	// specTests are the JSON patch operations that fail once the spec changes. They
	// are set for the kinds that keep the bundle in a spec, beside a status.
	specTests []operation
}

// Absent returns the Object of a target that is known to have no object.
func (s Spec) Absent() *Object { return &Object{Spec: s} }

// Unread returns the Object of a target that could not be read.
func (s Spec) Unread(err error) *Object { return &Object{Spec: s, ReadErr: err} }

// Objects returns those of found that count as the target's, or else [Spec.Absent].
func (s Spec) Objects(found []*Object) []*Object {
	objects := make([]*Object, 0, len(found))
	for _, o := range found {
		// Operators label all their CRDs, though only some have a conversion webhook.
		if s.HasSelector() && errors.Is(o.Unusable, ErrNoWebhook) {
			continue
		}
		objects = append(objects, o)
	}
	if len(objects) == 0 {
		return []*Object{s.Absent()}
	}
	return objects
}

// JoinObjects lists the objects of several targets. An object that is in more
// than one belongs to the first.
func JoinObjects(targets ...[]*Object) []*Object {
	if len(targets) == 1 {
		return targets[0]
	}
	var joined []*Object
	seen := map[string]bool{}
	for _, o := range slices.Concat(targets...) {
		if name := o.Spec.String(); !seen[name] {
			seen[name] = true
			joined = append(joined, o)
		}
	}
	return joined
}

// WrittenByUs says whether livecert was the last to write one of the object's fields.
func (o *Object) WrittenByUs() bool { return strings.Contains(" "+o.LastWrites, " "+FieldManager+"@") }

// HasSpec says whether the bundles are in a spec, so that a change of the
// object's status need not keep a patch from landing. See [Patch.IfSameSpec].
func (o *Object) HasSpec() bool { return o.specTests != nil }

// SameButForStatus says whether two versions of an object are known to differ in
// their status at most.
func (o *Object) SameButForStatus(other *Object) bool {
	return o.HasSpec() &&
		reflect.DeepEqual(o.specTests, other.specTests) &&
		o.LastWrites == other.LastWrites &&
		o.AnnotationBytes == other.AnnotationBytes &&
		maps.Equal(o.Annotations, other.Annotations) &&
		maps.Equal(o.Labels, other.Labels)
}

// A Bundle is one caBundle field, with what the object says about its callers.
type Bundle struct {
	// Name is that of a webhook entry, or the path to the item of a list. It is
	// empty where an object has only one bundle.
	Name string
	// Host is the name that callers verify. It comes from Service or URL, and is
	// empty for a ConfigMap or a Field.
	Host    string
	Service *Service
	// ServicePath is the URL path that is called on Service.
	ServicePath string
	URL         string
	// FailOpen is set for a webhook entry whose failures are ignored.
	FailOpen bool
	// NeverCalled says why the API server would never call this entry, in words
	// that can follow "since". It is empty if it would, and where the callers are unknown.
	NeverCalled string

	// Data is the field's content, decoded from base64 where it is stored that way.
	Data []byte
	// Trusted are the CAs that the API server finds in Data.
	Trusted []*x509.Certificate
	// Recovered also has those that only a more lenient reader finds.
	Recovered []*x509.Certificate
	// Managers are the field managers that own the bundle, other than ours.
	Managers []string

	// notABundle is set if the field holds something else, which a write would destroy.
	notABundle error
	field      field
	// webhook is set for an entry of a webhook configuration.
	webhook *admissionv1.ValidatingWebhook
}

// A Service is one that the API server calls.
type Service struct {
	Namespace, Name string
	Port            int32
}

// NewBundle returns a bundle that holds data.
func NewBundle(name, host string, data []byte) Bundle {
	recovered := pemread.Salvage(data)
	return Bundle{Name: name, Host: host, Data: data, Trusted: readByAPIServer(data, recovered), Recovered: recovered}
}

// IsCalled says whether anybody may verify a server with the bundle.
func (b Bundle) IsCalled() bool { return b.NeverCalled == "" }

// readByAPIServer picks from certs those that CertPool.AppendCertsFromPEM finds in data.
func readByAPIServer(data []byte, certs []*x509.Certificate) []*x509.Certificate {
	found := map[string]bool{}
	for _, der := range trust.StrictBlocks(data) {
		found[string(der)] = true
	}
	return trust.Filter(certs, func(cert *x509.Certificate) bool { return found[string(cert.Raw)] })
}
