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
      {{- if .Values.fromGenCA }}
      {{- $live := lookup "admissionregistration.k8s.io/v1" "ValidatingWebhookConfiguration" "" .Release.Name }}
      {{- with $live.webhooks }}
      caBundle: {{ (first .).clientConfig.caBundle }}
      {{- end }}
      {{- end }}
