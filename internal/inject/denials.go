package inject

import (
	"fmt"
	"path"
)

// A Denial is a permission that is known to be missing.
type Denial struct {
	// Object is the resource, namespace and name.
	Object  string
	Message string
}

// Denials returns the permissions that are known to be missing.
func (a *Access) Denials() []Denial {
	a.mu.Lock()
	defer a.mu.Unlock()
	var denials []Denial
	for i, need := range a.needs {
		if a.denied[i] {
			object := path.Join(need.Resource.String(), need.Namespace, need.Name)
			denials = append(denials, Denial{object, fmt.Sprintf("RBAC does not allow %s on %s, so the next write there will fail: grant that verb", need.Verb, object)})
		}
	}
	return denials
}
