{{- if ne .Values.runnerNamespace .Release.Namespace }}
{{- $namespace := .Files.Get "files/namespace.yaml" | fromYaml }}
{{- $_ := set $namespace.metadata "name" .Values.runnerNamespace }}
{{- $_ := set $namespace.metadata.annotations "helm.sh/resource-policy" "keep" }}
{{ toYaml $namespace }}
---
{{- end }}
{{ include "backup.file" (list . "runner") }}
{{- with .Values.talosServiceAccount }}
---
apiVersion: talos.dev/v1alpha1
kind: ServiceAccount
metadata:
  name: {{ quote . }}
  namespace: {{ quote $.Values.runnerNamespace }}
spec:
  roles: [os:etcd:backup]
{{- end }}
