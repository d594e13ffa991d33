{{- if .Values.fromGenCA }}
{{- $live := lookup "v1" "Secret" .Release.Namespace "webhook-tls" }}
{{- if and $live.data (not (hasKey $live.data "livecert.json")) }}
apiVersion: v1
kind: Secret
metadata:
  name: webhook-tls
  annotations:
    helm.sh/resource-policy: keep
type: {{ $live.type }}
data: {{ toJson $live.data }}
{{- end }}
{{- end }}

{{- if eq .Values.emptySecret "Opaque" }}
apiVersion: v1
kind: Secret
metadata:
  name: webhook-tls
type: Opaque
{{- else if .Values.emptySecret }}
apiVersion: v1
kind: Secret
metadata:
  name: webhook-tls
type: kubernetes.io/tls
{{- if eq .Values.emptySecret "blank TLS" }}
data: {tls.crt: "", tls.key: ""}
{{- end }}
{{- end }}
