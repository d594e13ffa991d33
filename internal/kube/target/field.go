package target

import (
	"bytes"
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
	// missing counts the elements at the end of path that the object does not have yet.
	missing int
	// plain says that the field holds PEM as it is, and not in base64.
	plain bool
}

func (f field) String() string { return strings.Join(f.path, ".") }

// fieldBundles finds the bundles that the path rest leads to from value. value
// is decoded JSON, and is what the object has at the path walked.
func fieldBundles(value any, walked, rest []string, plain bool) ([]Bundle, error) {
	if value == nil && !slices.Contains(rest, eachItem) {
		return []Bundle{{field: field{path: slices.Concat(walked, rest), missing: len(rest), plain: plain}}}, nil
	}
	here := field{path: walked, plain: plain}
	if len(rest) == 0 {
		text, ok := value.(string)
		if !ok {
			return nil, fmt.Errorf("%s is not a string", here)
		}
		return []Bundle{here.read(text)}, nil
	}
	if rest[0] != eachItem {
		fields, ok := value.(map[string]any)
		if !ok && value != nil {
			return nil, fmt.Errorf("%s has no fields (for a list, put %q after it in the path)", here, eachItem)
		}
		return fieldBundles(fields[rest[0]], slices.Concat(walked, rest[:1]), rest[1:], plain)
	}

	items, ok := value.([]any)
	if !ok && value != nil {
		return nil, fmt.Errorf("%s is not a list", here)
	}
	var bundles []Bundle
	for i, item := range items {
		found, err := fieldBundles(item, slices.Concat(walked, []string{strconv.Itoa(i)}), rest[1:], plain)
		if err != nil && !errors.Is(err, ErrNoWebhook) {
			return nil, err
		}
		for _, b := range found {
			b.Name = b.field.String()
			bundles = append(bundles, b)
		}
	}
	if bundles == nil {
		return nil, fmt.Errorf("%w: there is none in the list %s", ErrNoWebhook, here)
	}
	return bundles, nil
}

// read returns the bundle of a field that holds text. The user chose the field,
// and may have chosen the wrong one, so it also checks that the text is a bundle.
// The errors never quote the text, which may be a password.
func (f field) read(text string) Bundle {
	data, err := f.decode(text)
	b := NewBundle("", "", data)
	b.field = f
	isBlank := err == nil && len(bytes.TrimSpace(data)) == 0
	switch {
	case isBlank, hasPEM(data):
	case hasPEM([]byte(text)):
		b.notABundle = fmt.Errorf("%s holds PEM that is not in base64: add PlainPEM() to the target", f)
	default:
		b.notABundle = fmt.Errorf("%s holds text with no PEM in it, which is left alone: name the right key or field, or empty this one", f)
	}
	return b
}

func (f field) decode(text string) ([]byte, error) {
	if f.plain {
		return []byte(text), nil
	}
	data, err := base64.StdEncoding.DecodeString(text)
	if err != nil {
		return nil, err
	}
	return data, nil
}

// set returns the operations that put data into the field.
func (f field) set(data []byte) []operation {
	var ops []operation
	for depth := len(f.path) - f.missing; depth < len(f.path); depth++ {
		ops = append(ops, newOperation("add", f.path[:depth], struct{}{}))
	}
	if f.plain {
		return append(ops, newOperation("add", f.path, string(data)))
	}
	return append(ops, newOperation("add", f.path, data))
}
