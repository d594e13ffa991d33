// Package podnamespace finds the namespace of the pod that the process runs in.
package podnamespace

import (
	"cmp"
	"fmt"
	"os"
	"strings"
)

// File is where the kubelet writes the namespace. Only tests change it.
var File = "/var/run/secrets/kubernetes.io/serviceaccount/namespace"

// Resolve returns namespace, or the pod's own if that is empty. It looks where
// client-go does: in $POD_NAMESPACE, then in the service account's volume.
// The error reads well after the option's name, as in "secret: Namespace %w".
func Resolve(namespace string) (string, error) {
	namespace = cmp.Or(namespace, os.Getenv("POD_NAMESPACE"))
	if namespace != "" {
		return namespace, nil
	}
	data, err := os.ReadFile(File)
	namespace = strings.TrimSpace(string(data))
	if err == nil && namespace == "" {
		err = fmt.Errorf("%s is empty", File)
	}
	if err != nil {
		return "", fmt.Errorf("is required outside a pod: set it, or set $POD_NAMESPACE (%w)", err)
	}
	return namespace, nil
}
