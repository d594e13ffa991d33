# All that --cert-source=secret needs. --cert-source=file needs nothing.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: watch-webhook-tls
  namespace: example-operator
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [webhook-tls]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: watch-webhook-tls
  namespace: example-operator
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: watch-webhook-tls
subjects:
  - kind: ServiceAccount
    name: operator
    namespace: example-operator
