package format

import (
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// The keys of the Secret's data. The Secret of an extra certificate has only the first three.
const (
	KeyCert   = corev1.TLSCertKey
	KeyKey    = corev1.TLSPrivateKeyKey
	KeyCAs    = "ca.crt"
	KeyCAKey  = "ca.key"
	KeyRecord = "livecert.json"
	// KeyCRLs is the user's. The rotator enforces it, and writes it only in a restore.
	KeyCRLs = "ca.crl"

	keyNextKey = "next-ca.key"
	keyCross   = "cross.crt"
	keyLedger  = "livecert-ledger.json"
	// keyCheckpoint is where an earlier release saved how far its waits had come.
	// It is never read, and the next write drops it.
	keyCheckpoint = "livecert-checkpoint.json"
)

var ownKeys = []string{KeyCert, KeyKey, KeyCAs, KeyCAKey, KeyRecord, keyNextKey, keyCross, keyLedger, keyCheckpoint}

// IsOwnKey says whether the rotator writes that key of the CA's Secret.
func IsOwnKey(key string) bool { return slices.Contains(ownKeys, key) }

// OtherKeys returns, in order, the keys under which secret has data that is neither
// the rotator's nor its CRLs. An empty value is a placeholder, and does not count.
func OtherKeys(secret *corev1.Secret) []string {
	var others []string
	for key, value := range secret.Data {
		if len(value) > 0 && !IsOwnKey(key) && key != KeyCRLs {
			others = append(others, key)
		}
	}
	slices.Sort(others)
	return others
}

// The annotations of the CA's Secret.
const (
	// RotateAnnotation asks for a rotation. Each new value is one request.
	RotateAnnotation = annotationPrefix + "rotate"
	// RotateEmergencyAnnotation asks for one because a key was stolen.
	RotateEmergencyAnnotation = annotationPrefix + "rotate-emergency"
	// TakeOverAnnotation, if "true", hands a Secret over whatever it holds.
	TakeOverAnnotation = annotationPrefix + "take-over"

	scheduleAnnotation = annotationPrefix + "schedule"
	annotationPrefix   = "livecert/"
)

// RequestAnnotations returns the annotations that ask for a rotation.
func RequestAnnotations() []string { return []string{RotateAnnotation, RotateEmergencyAnnotation} }

// UnknownAnnotations returns, in order, the keys under "livecert/" that mean
// nothing on the CA's Secret. Most are misspelt requests.
func UnknownAnnotations(annotations map[string]string) []string {
	known := append(RequestAnnotations(), TakeOverAnnotation, scheduleAnnotation)
	var unknown []string
	for _, key := range slices.Sorted(maps.Keys(annotations)) {
		if strings.HasPrefix(key, annotationPrefix) && !slices.Contains(known, key) {
			unknown = append(unknown, key)
		}
	}
	return unknown
}

// IsPending says whether annotations hold a request under key that has not been acted on.
func (h *History) IsPending(annotations map[string]string, key string) bool {
	return annotations[key] != "" && !slices.Contains(h.Handled, requestDigest(key, annotations[key]))
}

// MarkHandled records the requests that annotations hold. One that was handled
// before is recorded again, so that a standing annotation never drops off the list.
func (h *History) MarkHandled(annotations map[string]string) {
	for _, key := range RequestAnnotations() {
		if value := annotations[key]; value != "" {
			h.Handled = withLatest(h.Handled, requestDigest(key, value))
		}
	}
}

func requestDigest(key, value string) string { return shortDigest(key + "=" + value) }

func shortDigest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:8])
}
