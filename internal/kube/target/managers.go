package target

import (
	"bytes"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"
)

// A manager is one entry of metadata.managedFields.
type manager struct {
	name, operation, subresource string
	time                         time.Time
	// fields is a tree, whose keys are "f:" and a name, or "k:" and a list item's key.
	fields map[string]any
}

// managersOf reads the managed fields in place. The typed accessor would encode
// each tree to JSON, only for us to decode it again.
func managersOf(object map[string]any) []manager {
	found, _, _ := unstructured.NestedFieldNoCopy(object, "metadata", "managedFields")
	entries, _ := found.([]any)
	var managers []manager
	for _, item := range entries {
		entry, _ := item.(map[string]any)
		text := func(key string) string {
			value, _ := entry[key].(string)
			return value
		}
		m := manager{name: text("manager"), operation: text("operation"), subresource: text("subresource")}
		m.time, _ = time.Parse(time.RFC3339, text("time")) // An entry may have no time.
		m.fields, _ = entry["fieldsV1"].(map[string]any)
		managers = append(managers, m)
	}
	return managers
}

// readManagers notes who wrote object, and who owns each of its bundles.
func (o *Object) readManagers(object map[string]any) {
	managers := managersOf(object)
	o.LastWrites = lastWrites(managers)
	o.LastWriter = lastWriter(managers)
	for i := range o.Bundles {
		b := &o.Bundles[i]
		for _, m := range managers {
			owned := m.owns(object, b.field.path)
			switch {
			case owned == nil:
			case m.name != FieldManager:
				b.Managers = append(b.Managers, m.name)
			case len(owned) < len(b.field.path) && mayBeApplied(managers):
				o.TakenList = fmt.Sprintf("the list %s is atomic, so writing the bundles made %s the manager of all of it, and its owner's next server-side apply "+
					"will conflict: give the list x-kubernetes-list-type: map in the CRD, or apply with --force-conflicts, which empties the bundles until they are repaired",
					strings.Join(owned, "."), FieldManager)
			}
		}
	}
}

func lastWrites(managers []manager) string {
	var writes strings.Builder
	for _, m := range managers {
		if m.subresource == "" && !m.time.IsZero() {
			fmt.Fprintf(&writes, "%s@%d ", m.name, m.time.Unix())
		}
	}
	return writes.String()
}

func lastWriter(managers []manager) string {
	var last manager
	for _, m := range managers {
		// Times are in whole seconds, and a tie must not blame another for our own write.
		winsTie := m.time.Equal(last.time) && m.name == FieldManager
		if m.time.After(last.time) || winsTie {
			last = m
		}
	}
	return last.name
}

// mayBeApplied says whether somebody may manage the object by server-side apply.
// An applier that has lost its last field has no entry, so no entry means yes.
func mayBeApplied(managers []manager) bool {
	hasOthers := false
	for _, m := range managers {
		if m.name == FieldManager || m.subresource != "" {
			continue
		}
		if m.operation == string(metav1.ManagedFieldsOperationApply) {
			return true
		}
		hasOthers = true
	}
	return !hasOthers
}

// owns returns path if m owns that field of object, the start of path if it owns
// an atomic list on the way, and otherwise nil.
func (m manager) owns(object map[string]any, path []string) []string {
	fields := m.fields
	var value any = object
	for depth, name := range path {
		var key string
		if items, isList := value.([]any); isList {
			if len(fields) == 0 {
				return path[:depth]
			}
			index, _ := strconv.Atoi(name) // A bundle's path has the index of an item that exists.
			value = items[index]
			key = itemKey(fields, value)
		} else {
			parent, _ := value.(map[string]any)
			value = parent[name]
			key = "f:" + name
		}
		children, owned := fields[key].(map[string]any)
		if !owned {
			return nil
		}
		fields = children
	}
	return path
}

// itemKey returns the key of fields that stands for a list's item, or "".
func itemKey(fields map[string]any, item any) string {
	itemFields, _ := item.(map[string]any)
	for key := range fields {
		if identifies(key, itemFields) {
			return key
		}
	}
	return ""
}

// identifies says whether item has all the values in a key such as k:{"name":"a"}.
func identifies(key string, item map[string]any) bool {
	encoded, isItemKey := strings.CutPrefix(key, "k:")
	var values map[string]any
	if !isItemKey || utiljson.Unmarshal([]byte(encoded), &values) != nil {
		return false
	}
	for name, value := range values {
		if !reflect.DeepEqual(item[name], value) {
			return false
		}
	}
	return true
}

// Rivals returns the other field managers whose bundles p would overwrite.
func (p Patch) Rivals() []string {
	var names []string
	for _, change := range p.Changes {
		names = append(names, change.Bundle.Managers...)
	}
	return names
}

// SecretRivals returns the other field managers whose keys in old a write of next
// would overwrite. old is nil if there is no such Secret.
func SecretRivals(old, next *corev1.Secret) []string {
	if old == nil || next == nil {
		return nil
	}
	metadata, _ := runtime.DefaultUnstructuredConverter.ToUnstructured(&old.ObjectMeta) // It came from JSON.
	managers := managersOf(map[string]any{"metadata": metadata})
	var names []string
	for _, m := range slices.DeleteFunc(managers, func(m manager) bool { return m.name == FieldManager }) {
		for key, data := range old.Data {
			if !bytes.Equal(data, next.Data[key]) && m.owns(nil, []string{"data", key}) != nil {
				names = append(names, m.name)
			}
		}
	}
	return names
}
