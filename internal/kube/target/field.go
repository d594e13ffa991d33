package target

import (
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// eachItem, in a path, stands for every item of a list.
const eachItem = "*"

// A field is where in an object a bundle is, or will be.
type field struct {
	path []string
	// missingParents counts the maps on the way that the object does not have yet.
	missingParents int
	plain          bool
}

// fieldSlots follows rest from value, which is what the object has at walked.
func fieldSlots(value any, walked, rest []string, plain bool) ([]Slot, error) {
	at := strings.Join(walked, ".")
	if value == nil && !slices.Contains(rest, eachItem) {
		return []Slot{{field: field{path: slices.Concat(walked, rest), missingParents: len(rest), plain: plain}}}, nil
	}
	if len(rest) == 0 {
		text, ok := value.(string)
		if !ok {
			return nil, fmt.Errorf("%s is not a string", at)
		}
		slot := NewSlot("", "", decode(text, plain))
		slot.field = field{path: walked, plain: plain}
		return []Slot{slot}, nil
	}
	if rest[0] != eachItem {
		fields, ok := value.(map[string]any)
		if !ok && value != nil {
			return nil, fmt.Errorf("%s has no fields (for a list, put %q after it in the path)", at, eachItem)
		}
		return fieldSlots(fields[rest[0]], slices.Concat(walked, rest[:1]), rest[1:], plain)
	}

	items, ok := value.([]any)
	if !ok && value != nil {
		return nil, fmt.Errorf("%s is not a list", at)
	}
	var slots []Slot
	for i, item := range items {
		found, err := fieldSlots(item, slices.Concat(walked, []string{strconv.Itoa(i)}), rest[1:], plain)
		if err != nil && !errors.Is(err, ErrNoWebhook) {
			return nil, err
		}
		for _, slot := range found {
			slot.Name = strings.Join(slot.field.path, ".")
			slots = append(slots, slot)
		}
	}
	if slots == nil {
		return nil, fmt.Errorf("%w: there is none in the list %s", ErrNoWebhook, at)
	}
	return slots, nil
}

func decode(text string, plain bool) []byte {
	if !plain {
		if data, err := base64.StdEncoding.DecodeString(text); err == nil {
			return data
		}
		return nil // A plain string field can hold a placeholder.
	}
	return []byte(text)
}

// set returns the operations that put data into the field.
func (f field) set(data []byte) []operation {
	var ops []operation
	for depth := len(f.path) - f.missingParents; depth < len(f.path); depth++ {
		ops = append(ops, newOperation("add", f.path[:depth], struct{}{}))
	}
	if f.plain {
		return append(ops, newOperation("add", f.path, string(data)))
	}
	return append(ops, newOperation("add", f.path, data))
}
