package target

import (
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

func managersOf(object map[string]any) (managers []manager) {
	found, _, _ := unstructured.NestedFieldNoCopy(object, "metadata", "managedFields")
	entries, _ := found.([]any)
	for _, item := range entries {
		entry, _ := item.(map[string]any)
		text := func(key string) string { value, _ := entry[key].(string); return value }
		m := manager{name: text("manager"), operation: text("operation"), subresource: text("subresource")}
		m.time, _ = time.Parse(time.RFC3339, text("time")) // It may have none.
		m.fields, _ = entry["fieldsV1"].(map[string]any)
		managers = append(managers, m)
	}
	return managers
}

// readManagers notes who wrote object, and who owns each of its bundles.
func (o *Object) readManagers(object map[string]any) {
	managers := managersOf(object)
	var newest time.Time
	for _, m := range managers {
		if m.subresource == "" && !m.time.IsZero() {
			o.LastWrites += fmt.Sprintf("%s@%d ", m.name, m.time.Unix())
		}
		// Times are in seconds. A tie must not put our own write down to another.
		if m.time.After(newest) || m.time.Equal(newest) && m.name == FieldManager {
			o.LastWriter, newest = m.name, m.time
		}
		for i := range o.Slots {
			slot := &o.Slots[i]
			switch owned := m.owns(object, slot.field.path); {
			case owned == nil:
			case m.name != FieldManager:
				slot.Managers = append(slot.Managers, m.name)
			case len(owned) < len(slot.field.path) && mayBeApplied(managers):
				o.TakenList = fmt.Sprintf("the list %s is atomic, so writing the bundles made %s the manager of all of it, and its owner's next server-side apply "+
					"will conflict: give the list x-kubernetes-list-type: map in the CRD, or apply with --force-conflicts, which empties the bundles until they are repaired",
					strings.Join(owned, "."), FieldManager)
			}
		}
	}
}

// mayBeApplied allows for an applier that has lost its last field, and so its entry.
func mayBeApplied(managers []manager) bool {
	others := slices.DeleteFunc(slices.Clone(managers), func(m manager) bool { return m.name == FieldManager || m.subresource != "" })
	return len(others) == 0 || slices.ContainsFunc(others, func(m manager) bool { return m.operation == string(metav1.ManagedFieldsOperationApply) })
}

// owns returns path if m owns that field of object, the start of path if it owns
// an atomic list on the way, and otherwise nil.
func (m manager) owns(object map[string]any, path []string) []string {
	fields, value := m.fields, any(object)
	for depth, name := range path {
		key := "f:" + name
		if items, isList := value.([]any); !isList {
			parent, _ := value.(map[string]any)
			value = parent[name]
		} else if len(fields) == 0 {
			return path[:depth]
		} else {
			index, _ := strconv.Atoi(name) // A slot's path has the index of an item that exists.
			value = items[index]
			key = itemKey(fields, value)
		}
		var ok bool
		if fields, ok = fields[key].(map[string]any); !ok {
			return nil
		}
	}
	return path
}

// itemKey returns the key of fields that stands for a list's item, or "".
func itemKey(fields map[string]any, item any) string {
	have, _ := item.(map[string]any)
	for key := range fields {
		var want map[string]any
		encoded, matches := strings.CutPrefix(key, "k:")
		matches = matches && utiljson.Unmarshal([]byte(encoded), &want) == nil
		for name, value := range want {
			matches = matches && reflect.DeepEqual(have[name], value)
		}
		if matches {
			return key
		}
	}
	return ""
}

// Rivals returns the other field managers whose bundles p would overwrite.
func (p Patch) Rivals() (names []string) {
	for _, change := range p.Changes {
		names = append(names, change.Slot.Managers...)
	}
	return names
}

// SecretRivals returns the other field managers whose keys in old a write of next
// would overwrite. old is nil if there is no such Secret.
func SecretRivals(old, next *corev1.Secret) (names []string) {
	if old == nil || next == nil {
		return nil
	}
	metadata, _ := runtime.DefaultUnstructuredConverter.ToUnstructured(&old.ObjectMeta) // It came from JSON.
	for _, m := range managersOf(map[string]any{"metadata": metadata}) {
		for key, data := range old.Data {
			if m.name != FieldManager && !slices.Equal(data, next.Data[key]) && m.owns(nil, []string{"data", key}) != nil {
				names = append(names, m.name)
			}
		}
	}
	return names
}
