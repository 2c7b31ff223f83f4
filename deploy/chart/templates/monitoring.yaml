{{- if and .Values.monitoring.enabled (not .Values.detach) }}
{{- $labels := merge (dict "app.kubernetes.io/name" "dhcp-fastpath") (.Values.monitoring.labels | default dict) }}
{{- range list "podmonitor" "alerts" }}
{{- $text := $.Files.Get (printf "files/%s.yaml" .) }}
{{- with $.Values.monitoring.runbookURL }}
{{- $text = regexReplaceAllLiteral "https://[^ ]*/troubleshooting.md" $text . }}
{{- end }}
{{- $object := fromYaml $text }}
{{- $_ := set $object.metadata "namespace" $.Release.Namespace }}
{{- $_ := set $object.metadata "labels" $labels }}
---
{{ toYaml $object }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: dhcp-fastpath-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {grafana_dashboard: "1"}
data:
  dhcp-fastpath.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
