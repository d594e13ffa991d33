package target

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
)

// A CRD's schemas can run to a megabyte, and to ten times that once decoded. So
// responses are decoded here, an object at a time, and not by the dynamic client.

// pageSize keeps the API server's answer to a list small too.
const pageSize = 50

// A form is how much of each object a list is for.
type form struct {
	accept string
	decode func([]byte) (*Revision, error)
}

func (s Spec) whole() form { return form{runtime.ContentTypeJSON, s.decode} }

// metadataOnly gives revisions that have no member.
func metadataOnly() form {
	return form{"application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json", func(data []byte) (*Revision, error) {
		var object struct {
			Metadata struct {
				Namespace, Name, ResourceVersion string
				Labels                           map[string]string
			}
		}
		err := json.Unmarshal(data, &object)
		m := object.Metadata
		return &Revision{ObjectMeta: metav1.ObjectMeta{Namespace: m.Namespace, Name: m.Name, ResourceVersion: m.ResourceVersion, Labels: m.Labels}}, err
	}}
}

func (s Spec) decode(data []byte) (*Revision, error) {
	o, err := s.Decode(data)
	if err != nil {
		return nil, err
	}
	return &Revision{member: Member{Spec: o.Spec, Object: o}, ObjectMeta: metav1.ObjectMeta{
		Namespace: o.Spec.namespace, Name: o.Spec.name, ResourceVersion: o.ResourceVersion, Labels: o.Labels,
	}}, nil
}

func (s Spec) decodeResult(result rest.Result) (*Revision, error) {
	if err := result.Error(); err != nil {
		return nil, err
	}
	data, _ := result.Raw() // Error has the better form of the same error.
	return s.decode(data)
}

type revisionList struct {
	metav1.TypeMeta
	metav1.ListMeta
	Items []*Revision
}

func (l *revisionList) DeepCopyObject() runtime.Object { return l }

// list reads all pages, which the API server takes from one moment.
func (c *Client) list(ctx context.Context, s Spec, opts metav1.ListOptions, form form) (*revisionList, error) {
	list := &revisionList{}
	for opts.Limit = pageSize; ; opts.Continue = list.Continue {
		body, err := c.collection(s, opts).SetHeader("Accept", form.accept).Stream(ctx)
		if err != nil {
			return nil, err
		}
		if err := list.addPage(body, form); err != nil {
			return nil, fmt.Errorf("read the list: %w", err)
		}
		if list.Continue == "" {
			return list, nil
		}
	}
}

func (c *Client) collection(s Spec, opts metav1.ListOptions) *rest.Request {
	return c.request(http.MethodGet, s).SpecificallyVersionedParams(&opts, metav1.ParameterCodec, metav1.SchemeGroupVersion)
}

func (l *revisionList) addPage(body io.ReadCloser, form form) error {
	defer func() { _ = body.Close() }()
	l.ListMeta = metav1.ListMeta{}
	in := json.NewDecoder(body)
	var value json.RawMessage
	return eachPart(in, func() error {
		switch key, err := in.Token(); {
		case err != nil:
			return err
		case key == "metadata":
			return in.Decode(&l.ListMeta)
		case key != "items":
			return in.Decode(&value)
		}
		return eachPart(in, func() error {
			if err := in.Decode(&value); err != nil {
				return err
			}
			revision, err := form.decode(value)
			l.Items = append(l.Items, revision)
			return err
		})
	})
}

// eachPart has read consume each member or item of the next JSON value.
func eachPart(in *json.Decoder, read func() error) error {
	opening, err := in.Token()
	for opening != nil && err == nil {
		if !in.More() {
			_, err = in.Token()
			break
		}
		err = read()
	}
	return err
}

func (c *Client) watch(ctx context.Context, s Spec, opts metav1.ListOptions) (watch.Interface, error) {
	opts.Watch = true
	body, err := c.collection(s, opts).Throttle(nil).Stream(ctx) // client-go throttles no watch either.
	if err != nil {
		return nil, err
	}
	reporter := apierrors.NewClientErrorReporter(http.StatusInternalServerError, http.MethodGet, "ClientWatchDecoding")
	return watch.NewStreamWatcherWithLogger(logr.Discard(), eventDecoder{s, body, json.NewDecoder(body)}, reporter), nil
}

// An eventDecoder is the watch.Decoder of a target's revisions.
type eventDecoder struct {
	spec Spec
	body io.Closer
	in   *json.Decoder
}

func (d eventDecoder) Decode() (watch.EventType, runtime.Object, error) {
	var event struct {
		Type   watch.EventType
		Object json.RawMessage
	}
	if err := d.in.Decode(&event); err != nil {
		return "", nil, err
	}
	if event.Type == watch.Error {
		status := &metav1.Status{}
		return event.Type, status, json.Unmarshal(event.Object, status)
	}
	revision, err := d.spec.decode(event.Object)
	return event.Type, revision, err
}

func (d eventDecoder) Close() { _ = d.body.Close() }
