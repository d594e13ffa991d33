package kubeclient

import (
	"encoding/json"
	"io"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"github.com/livecert/livecert/internal/kube/target"
)

// A CRD's schemas can run to a megabyte, and to ten times that once decoded. So
// responses are decoded here, an object at a time, and not by the dynamic client.

// An Item gives a target.Object the interfaces that lists and watches need.
type Item struct {
	metav1.TypeMeta
	metav1.ObjectMeta
	// object is nil in a list of metadata.
	object *target.Object
}

// DeepCopyObject returns i, which is never modified.
func (i *Item) DeepCopyObject() runtime.Object { return i }

func newItem(o *target.Object) *Item {
	metadata := metav1.ObjectMeta{Namespace: o.Spec.Namespace(), Name: o.Spec.Name(), ResourceVersion: o.ResourceVersion, Labels: o.Labels}
	return &Item{ObjectMeta: metadata, object: o}
}

func decodeItem(spec target.Spec, data []byte) (*Item, error) {
	o, err := spec.Decode(data)
	if err != nil {
		return nil, err
	}
	return newItem(o), nil
}

// decodeMetadata keeps only what a watcher compares. Annotations and managed fields
// can be as large as the rest of the object.
func decodeMetadata(data []byte) (*Item, error) {
	var object struct {
		Metadata struct {
			Namespace, Name, ResourceVersion string
			Labels                           map[string]string
		}
	}
	if err := json.Unmarshal(data, &object); err != nil {
		return nil, err
	}
	m := object.Metadata
	return &Item{ObjectMeta: metav1.ObjectMeta{Namespace: m.Namespace, Name: m.Name, ResourceVersion: m.ResourceVersion, Labels: m.Labels}}, nil
}

func decodeResult(spec target.Spec, result rest.Result) (*target.Object, error) {
	// Raw would fail too, but only Error gives the server's own message.
	if err := result.Error(); err != nil {
		return nil, err
	}
	data, _ := result.Raw()
	return spec.Decode(data)
}

type itemList struct {
	metav1.TypeMeta
	metav1.ListMeta
	Items []*Item
}

func (l *itemList) DeepCopyObject() runtime.Object { return l }

// decodeList reads one page, and never holds the JSON of more than one item.
func decodeList(body io.Reader, decode func([]byte) (*Item, error)) (*itemList, error) {
	list := &itemList{}
	in := json.NewDecoder(body)
	var value json.RawMessage
	readItem := func() error {
		if err := in.Decode(&value); err != nil {
			return err
		}
		item, err := decode(value)
		if err != nil {
			return err
		}
		list.Items = append(list.Items, item)
		return nil
	}
	readField := func() error {
		key, err := in.Token()
		switch {
		case err != nil:
			return err
		case key == "metadata":
			return in.Decode(&list.ListMeta)
		case key == "items":
			return eachElement(in, readItem)
		default:
			return in.Decode(&value)
		}
	}
	return list, eachElement(in, readField)
}

// eachElement has read consume each field of the next JSON object, or each item of
// the next array. A null has none.
func eachElement(in *json.Decoder, read func() error) error {
	opening, err := in.Token()
	if err != nil || opening == nil {
		return err
	}
	for in.More() {
		if err := read(); err != nil {
			return err
		}
	}
	_, err = in.Token() // This is the closing bracket.
	return err
}

// An eventDecoder is the watch.Decoder of a target.
type eventDecoder struct {
	spec target.Spec
	body io.Closer
	in   *json.Decoder
}

func newEventDecoder(spec target.Spec, body io.ReadCloser) eventDecoder {
	return eventDecoder{spec: spec, body: body, in: json.NewDecoder(body)}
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
	item, err := decodeItem(d.spec, event.Object)
	return event.Type, item, err
}

func (d eventDecoder) Close() { _ = d.body.Close() }
