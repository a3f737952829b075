apiVersion: v1
kind: Service
metadata:
  name: {{ include "holdfast.name" . }}-headless
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "holdfast.labels" . | nindent 4 }}
spec:
  clusterIP: None
  # A pod is ready only once it has found the others, so their names must resolve before that.
  publishNotReadyAddresses: true
  selector:
    {{- include "holdfast.selector" . | nindent 4 }}
  ports:
    - { name: nats, port: 4222, targetPort: nats, appProtocol: tcp }
    - { name: cluster, port: 6222, targetPort: cluster, appProtocol: tcp }
    - { name: monitor, port: 8222, targetPort: monitor, appProtocol: http }
