{{- $ca := genCA "genca" 365 }}
{{- $host := printf "hook.%s.svc" .Release.Namespace }}
{{- $cert := genSignedCert $host nil (list $host) 365 $ca }}
apiVersion: v1
kind: Secret
metadata:
  name: webhook-tls
type: kubernetes.io/tls
data:
  tls.crt: {{ b64enc $cert.Cert }}
  tls.key: {{ b64enc $cert.Key }}
  {{- if not .Values.withoutCA }}
  ca.crt: {{ b64enc $ca.Cert }}
  {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: {{ .Release.Name }}
webhooks:
  - name: configmaps.livecert.test
    sideEffects: None
    timeoutSeconds: 30
    admissionReviewVersions: [v1]
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ .Release.Namespace }}}
    rules:
      - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [configmaps]}
    clientConfig:
      service: {namespace: {{ .Release.Namespace }}, name: hook, port: {{ .Values.port }}, path: /admit}
      caBundle: {{ b64enc $ca.Cert }}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: orders.{{ .Release.Name }}.test
spec:
  group: {{ .Release.Name }}.test
  scope: Cluster
  names: {plural: orders, kind: Order}
  versions:
    - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}
  conversion:
    strategy: Webhook
    webhook:
      conversionReviewVersions: [v1]
      clientConfig:
        service: {namespace: {{ .Release.Namespace }}, name: hook, port: {{ .Values.port }}}
        caBundle: {{ b64enc $ca.Cert }}
