# All that --cert-source=cert-manager needs.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: self-signed
  namespace: example-operator
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: webhook
  namespace: example-operator
spec:
  secretName: webhook-tls
  commonName: webhook
  dnsNames: [webhook.example-operator.svc]
  issuerRef:
    name: self-signed
---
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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: example-operator-watch-ca
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [example-operator]
    verbs: [list, watch] # With Inject, also get and patch.
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: example-operator-watch-ca
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: example-operator-watch-ca
subjects:
  - kind: ServiceAccount
    name: operator
    namespace: example-operator
