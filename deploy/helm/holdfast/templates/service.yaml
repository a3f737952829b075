apiVersion: v1
kind: Service
metadata:
  name: {{ include "holdfast.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "holdfast.labels" . | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "holdfast.selector" . | nindent 4 }}
  # A NATS server speaks first, so a service mesh must not wait to guess the protocol.
  ports:
    {{- range $name, $port := include "holdfast.clientPorts" . | fromYaml }}
    - { name: {{ $name }}, port: {{ $port }}, targetPort: {{ $name }}, appProtocol: tcp }
    {{- end }}
