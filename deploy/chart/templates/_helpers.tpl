{{/*
The daemon finds its Service and its orders by name, so no name depends on the release's, and a
namespace holds one release.
*/}}
{{- define "dhcp-fastpath.metadata" -}}
namespace: {{ .Release.Namespace | quote }}
labels: {app.kubernetes.io/name: dhcp-fastpath}
{{- end }}

{{/* Tells releases apart in the names of objects outside their namespaces. deploy/base has none. */}}
{{- define "dhcp-fastpath.suffix" -}}
{{ if ne .Release.Namespace "dhcp-system" }}-{{ .Release.Namespace }}{{ end }}
{{- end }}

{{- define "dhcp-fastpath.image" -}}
{{- with .Values.image -}}
image: "{{ .repository }}:{{ .tag | default $.Chart.AppVersion }}{{ with .digest }}@{{ . }}{{ end }}"
{{- with .pullPolicy }}
imagePullPolicy: {{ . }}
{{- end }}
{{- end }}
{{- end }}

{{/* The daemon's variables. One that is at its default is left out. */}}
{{- define "dhcp-fastpath.settings" -}}
{{- with .Values }}
{{- $served := list .serverIP }}
{{- range .extraServerIPs }}{{ $served = append $served .address }}{{ end }}
{{- $served = compact (append $served .ipv6.serverIP) }}
{{- if and (not .serverIP) (or .extraServerIPs (not .ipv6.serverIP)) }}
{{- fail "give serverIP, the address that relays send to, or only ipv6.serverIP" }}
{{- end }}
{{- if ne (empty .ipv6.serverIP) (empty .ipv6.kea.addresses) }}
{{- fail "give both ipv6.serverIP and ipv6.kea.addresses, or neither" }}
{{- end }}
{{- if ne (len $served) (len (uniq $served)) }}
{{- fail "serverIP and extraServerIPs have an address twice; keep one" }}
{{- end }}
{{- if and .kea.addresses .kea.services }}
{{- fail "give kea.addresses or kea.services, not both" }}
{{- end }}
{{- $settings := dict
  "SERVER_IP" (join "," $served)
  "INTERFACE" (join "," .interfaces)
  "XDP_MODE" (ne .xdpMode "auto" | ternary .xdpMode "")
  "SHADOW" .shadow
  "MAX_HOLD" (kindIs "invalid" .maxHold | ternary "" (toString .maxHold))
  "MAX_LEASES" (int .maxLeases)
  "NAMESPACE" .kea.namespace
  "CLUSTER" .kea.cluster
  "KEA_SERVICE" (join "," .kea.services)
  "KEA" (join "," .kea.addresses)
  "KEA_API" (join "," .kea.api)
  "KEA6" (join "," .ipv6.kea.addresses)
  "KEA6_API" (join "," .ipv6.kea.api)
}}
{{- range $name, $value := $settings }}
{{- if $value }}
DHCP_FASTPATH_{{ $name }}: {{ quote $value }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
