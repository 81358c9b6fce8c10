{{- range $value, $file := dict "sync" "sync" "monitoring" "monitoring" "networkPolicy" "network-policy" }}
{{- if (get $.Values $value).enabled }}
{{- range include "backup.file" (list $ $file) | splitList "\n---\n" }}
{{- $object := fromYaml (print . "\n") }}
---
{{- if eq $object.kind "CronJob" }}
{{ include "backup.cronjob" (list $.Values $object) }}
{{- else }}
{{- if eq $object.kind "PrometheusRule" }}
{{- $_ := mergeOverwrite $object.metadata.labels ($.Values.monitoring.labels | default dict) }}
{{- else if eq $object.kind "NetworkPolicy" }}
{{- $rule := first $object.spec.egress }}
{{- range $.Values.networkPolicy.extraPorts }}{{ $_ := set $rule "ports" (append $rule.ports (dict "port" . "protocol" "TCP")) }}{{ end }}
{{- end }}
{{ toYaml $object }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
