package target

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

// A Permission is one verb on an object, or on all of a resource if Name is empty.
type Permission struct {
	Verb            string
	Resource        schema.GroupResource
	Namespace, Name string
}

// A Use is what a provider does with an object.
type Use int

const (
	// Watched is a target of Guard, or a Secret that is only served.
	Watched Use = iota
	// Injected is a target of the rotator, or of Guard with Inject.
	Injected
	// Kept is a Secret of the rotator.
	Kept
)

// An Occasion is when a permission is first used.
type Occasion int

const (
	// AtStart is for a permission whose lack shows at once, as a failed request.
	AtStart Occasion = iota
	// Later is for one that may not be used for weeks, so providers ask the API
	// server about it in advance: see [Reviewed].
	Later
	// ToCreate is for one that is not needed if the manifests ship the Secret.
	ToCreate
	// ToReport is for Events, on which nothing depends.
	ToReport
)

// A Need is a permission that a use takes.
type Need struct {
	Permission
	Occasion Occasion
}

// uses is the one table of the RBAC that the providers need. Their access
// reviews, and the roles that are printed for users, both come from it.
var uses = map[Use][]struct {
	verb     string
	occasion Occasion
}{
	Watched:  {{"list", AtStart}, {"watch", AtStart}},
	Injected: {{"get", AtStart}, {"list", AtStart}, {"watch", AtStart}, {"patch", Later}},
	Kept: {
		{"get", AtStart}, {"list", AtStart}, {"watch", AtStart}, {"update", Later},
		{"create", ToCreate}, {"create", ToReport}, {"patch", ToReport},
	},
}

func (u Use) needs(object Permission) []Need {
	var needs []Need
	for _, row := range uses[u] {
		need := Need{object, row.occasion}
		need.Verb = row.verb
		switch row.occasion {
		case ToCreate:
			need.Name = "" // RBAC cannot limit create by name.
		case ToReport:
			need.Resource = corev1.Resource("events")
			need.Name = ""
		}
		needs = append(needs, need)
	}
	return needs
}

// Needs returns what that use of the target's objects takes.
func (s Spec) Needs(u Use) []Need {
	return u.needs(Permission{Resource: s.resource.GroupResource(), Namespace: s.namespace, Name: s.name})
}

// SecretNeeds returns what that use of a Secret takes.
func SecretNeeds(secret types.NamespacedName, u Use) []Need {
	return u.needs(Permission{Resource: corev1.Resource("secrets"), Namespace: secret.Namespace, Name: secret.Name})
}

// Reviewed picks the permissions that a provider asks the API server about.
func Reviewed(needs []Need) []Permission {
	var reviewed []Permission
	for _, need := range needs {
		if need.Occasion == Later {
			reviewed = append(reviewed, need.Permission)
		}
	}
	return reviewed
}
