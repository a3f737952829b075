{{/* Short enough for the suffixes that this chart and Kubernetes add. */}}
{{- define "holdfast.name" -}}
{{- $name := ternary .Release.Name (printf "%s-holdfast" .Release.Name) (contains "holdfast" .Release.Name) -}}
{{- $name | replace "." "-" | trunc 52 | trimSuffix "-" -}}
{{- end }}

{{/* A pod's address is its name, a dot and this. */}}
{{- define "holdfast.podDomain" -}}
{{ include "holdfast.name" . }}-headless.{{ .Release.Namespace }}.svc.{{ .Values.cluster.domain }}
{{- end }}

{{- define "holdfast.passwordSecretName" -}}
{{ .Values.cluster.passwordSecretName | default (printf "%s-route" (include "holdfast.name" .)) }}
{{- end }}

{{- define "holdfast.selector" -}}
app.kubernetes.io/name: holdfast
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "holdfast.labels" -}}
{{ include "holdfast.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version }}
{{- end }}

{{/* By name, the ports that clients use. */}}
{{- define "holdfast.clientPorts" -}}
nats: 4222
{{- if .Values.mqtt.enabled }}
mqtt: {{ include "holdfast.mqttPort" . }}
{{- end }}
{{- if .Values.websocket.enabled }}
websocket: 8080
{{- end }}
{{- end }}

{{- define "holdfast.mqttPort" -}}
{{ if .Values.tls.secretName }}8883{{ else }}1883{{ end }}
{{- end }}

{{/* By the folder under /etc/holdfast that each is mounted at, the Secrets that are in use. */}}
{{- define "holdfast.mountedSecrets" -}}
{{- $all := dict "auth" .Values.auth.secretName "tls" .Values.tls.secretName "cluster-tls" .Values.cluster.tlsSecretName }}
{{- range $folder, $secret := $all }}
{{- if $secret }}
{{ $folder }}: {{ $secret | quote }}
{{- end }}
{{- end }}
{{- end }}
