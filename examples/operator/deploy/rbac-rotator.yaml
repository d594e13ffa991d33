# All that --cert-source=rotator needs.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: rotate-webhook-tls
  namespace: example-operator
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [webhook-tls]
    verbs: [get, list, watch, update]
  # RBAC cannot limit create by name. To do without it, ship an empty Secret;
  # a deleted one is then not restored.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: rotate-webhook-tls
  namespace: example-operator
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: rotate-webhook-tls
subjects:
  - kind: ServiceAccount
    name: operator
    namespace: example-operator
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: example-operator-inject-ca
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [example-operator]
    verbs: [get, list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: example-operator-inject-ca
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: example-operator-inject-ca
subjects:
  - kind: ServiceAccount
    name: operator
    namespace: example-operator
