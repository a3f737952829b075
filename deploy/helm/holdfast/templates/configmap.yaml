apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "holdfast.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "holdfast.labels" . | nindent 4 }}
data:
  holdfast.conf: |
    {{- include "holdfast.config" . | nindent 4 }}
