{{- if not .Values.cluster.passwordSecretName }}
{{- /* A new password at each upgrade would cut a restarted pod off from the others. */}}
{{- $installed := lookup "v1" "Secret" .Release.Namespace (include "holdfast.passwordSecretName" .) }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "holdfast.name" . }}-route
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "holdfast.labels" . | nindent 4 }}
data:
  password: {{ dig "data" "password" (randAlphaNum 32 | b64enc) $installed | quote }}
{{- end }}
