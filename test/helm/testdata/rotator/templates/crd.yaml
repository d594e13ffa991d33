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
  {{- if not .Values.withoutConversion }}
  conversion:
    strategy: Webhook
    webhook:
      conversionReviewVersions: [v1]
      clientConfig:
        service: {namespace: {{ .Release.Namespace }}, name: hook, port: {{ .Values.port }}}
        {{- if .Values.fromGenCA }}
        {{- $live := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" (printf "orders.%s.test" .Release.Name) }}
        {{- with dig "spec" "conversion" "webhook" "clientConfig" "caBundle" "" $live }}
        caBundle: {{ . }}
        {{- end }}
        {{- end }}
  {{- end }}
