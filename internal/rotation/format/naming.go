package format

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// organization is in the subject of every CA that a rotator makes.
const organization = "livecert"

// A Naming is how the CAs of one Secret are named. By their subjects a replica finds
// its CAs in a bundle, and their order, even when the Secret is gone.
type Naming struct{ secret string }

// NamingFor returns the Naming of the Secret with that name.
func NamingFor(secret types.NamespacedName) Naming { return Naming{secret.String()} }

// NamingOf returns the Naming of secret.
func NamingOf(secret *corev1.Secret) Naming {
	return NamingFor(types.NamespacedName{Namespace: secret.Namespace, Name: secret.Name})
}

// NewSubject returns the subject for a new CA. It has a random part, which keeps
// subjects distinct when a generation is used twice.
func (n Naming) NewSubject(generation int, lineage Lineage) pkix.Name {
	return pkix.Name{
		CommonName:         fmt.Sprintf("livecert CA %d %s %s", generation, RandomID(), lineage),
		Organization:       []string{organization},
		OrganizationalUnit: []string{n.secret},
		SerialNumber:       strconv.Itoa(generation),
	}
}

// RandomID returns eight random letters and digits.
func RandomID() string { return rand.Text()[:8] }

// Generation is positive for the subject of a CA that was made for a Secret of this
// name, and zero for any other.
func (n Naming) Generation(subject pkix.Name) int {
	if !isRotators(subject) || !slices.Equal(subject.OrganizationalUnit, []string{n.secret}) {
		return 0
	}
	// With 31 bits, counting on from a forged number cannot overflow.
	generation, err := strconv.ParseUint(subject.SerialNumber, 10, 31)
	if err != nil {
		return 0
	}
	return int(generation)
}

func isRotators(subject pkix.Name) bool {
	return slices.Equal(subject.Organization, []string{organization})
}

// IsOwn says whether a rotator made ca for a Secret of this name. That is true of
// another cluster's CA too, if the same operator runs there.
func (n Naming) IsOwn(ca *x509.Certificate) bool { return n.Generation(ca.Subject) > 0 }

// IsAdopted says whether someone other than this Secret's rotator made ca.
func (n Naming) IsAdopted(ca *x509.Certificate) bool { return !n.IsOwn(ca) }

// Newest returns the highest generation among cas.
func (n Naming) Newest(cas []*x509.Certificate) int {
	newest := 0
	for _, ca := range cas {
		newest = max(newest, n.Generation(ca.Subject))
	}
	return newest
}

// A Lineage is a random mark that a CA hands on to its successors. It tells this
// cluster's CAs from another's. Adopted CAs, and those of early releases, have none.
type Lineage string

// continuedPrefix begins a Lineage that follows a CA which has none.
const continuedPrefix = "_"

// NewLineage returns the Lineage for a CA that has no predecessor.
func NewLineage() Lineage { return Lineage(RandomID()) }

// Lineage returns that of ca, which may be empty.
func (n Naming) Lineage(ca *x509.Certificate) Lineage {
	words := strings.Fields(ca.Subject.CommonName)
	if !n.IsOwn(ca) || len(words) != 5 {
		return ""
	}
	return Lineage(words[4])
}

// LineageAfter returns the Lineage for a successor of ca.
func (n Naming) LineageAfter(ca *x509.Certificate) Lineage {
	if lineage := n.Lineage(ca); lineage != "" {
		return lineage
	}
	return continuedPrefix + NewLineage()
}

// MayFollow is false if ca cannot be a successor of any of earlier.
func (n Naming) MayFollow(ca *x509.Certificate, earlier []*x509.Certificate) bool {
	lineage := n.Lineage(ca)
	followsUnmarked := strings.HasPrefix(string(lineage), continuedPrefix)
	return slices.ContainsFunc(earlier, func(predecessor *x509.Certificate) bool {
		theirs := n.Lineage(predecessor)
		return theirs == lineage || (theirs == "" && followsUnmarked)
	})
}

// IsCertControllers says whether ca has the form in which cert-controller makes its
// CAs: an RSA key, and its CAName as both the common name and the only DNS name.
func IsCertControllers(ca *x509.Certificate) bool {
	_, isRSA := ca.PublicKey.(*rsa.PublicKey)
	return isRSA && slices.Equal(ca.DNSNames, []string{ca.Subject.CommonName})
}
