{{/* The config file, which is the same on every pod. What differs comes from the environment. */}}
{{- define "holdfast.config" -}}
{{- if ge (int .Values.lameDuck.gracePeriodSeconds) (int .Values.lameDuck.durationSeconds) }}
{{- fail "lameDuck.gracePeriodSeconds must be less than lameDuck.durationSeconds" }}
{{- end }}
{{- if and .Values.tls.verifyClients (not .Values.tls.secretName) }}
{{- fail "tls.verifyClients needs tls.secretName" }}
{{- end -}}
server_name: $POD_NAME
listen: 0.0.0.0:4222
http: 0.0.0.0:8222
pid_file: /run/holdfast/holdfast.pid
lame_duck_grace_period: {{ int .Values.lameDuck.gracePeriodSeconds }}s
lame_duck_duration: {{ int .Values.lameDuck.durationSeconds }}s
{{- if .Values.tls.secretName }}
{{ include "holdfast.clientTls" . }}
{{- end }}
{{- if .Values.auth.secretName }}
include /etc/holdfast/auth/auth.conf
{{- end }}

jetstream {
  store_dir: /var/lib/holdfast
  {{- with .Values.extraJetStreamConfig }}
  {{- . | trim | nindent 2 }}
  {{- end }}
}

cluster {
  name: {{ include "holdfast.name" . | quote }}
  listen: 0.0.0.0:6222
  advertise: $POD_ADDRESS
  size: {{ int .Values.replicas }}
  routes: [
    {{- range until (int .Values.replicas) }}
    nats://{{ include "holdfast.name" $ }}-{{ . }}.{{ include "holdfast.podDomain" $ }}:6222
    {{- end }}
  ]
  authorization { user: route, password: $ROUTE_PASSWORD }
  {{- if .Values.cluster.tlsSecretName }}
  tls {
    cert_file: /etc/holdfast/cluster-tls/tls.crt
    key_file: /etc/holdfast/cluster-tls/tls.key
    ca_file: /etc/holdfast/cluster-tls/ca.crt
  }
  {{- end }}
  # Clients come back through the Service, which knows which pods are ready.
  no_advertise: true
}
{{- if .Values.mqtt.enabled }}

mqtt {
  listen: 0.0.0.0:{{ include "holdfast.mqttPort" . }}
  {{- if .Values.tls.secretName }}
  {{- include "holdfast.clientTls" . | nindent 2 }}
  {{- end }}
}
{{- end }}
{{- if .Values.websocket.enabled }}

websocket {
  listen: 0.0.0.0:8080
  {{- with .Values.websocket.allowedOrigins }}
  allowed_origins: {{ toRawJson . }}
  {{- end }}
  {{- if .Values.tls.secretName }}
  {{- include "holdfast.clientTls" . | nindent 2 }}
  {{- else }}
  no_tls: true
  {{- end }}
}
{{- end }}
{{- with .Values.extraConfig }}

{{ . | trim }}
{{- end }}
{{- end }}

{{- define "holdfast.clientTls" -}}
tls {
  cert_file: /etc/holdfast/tls/tls.crt
  key_file: /etc/holdfast/tls/tls.key
  {{- if .Values.tls.verifyClients }}
  ca_file: /etc/holdfast/tls/ca.crt
  verify: true
  {{- end }}
}
{{- end }}
