{{- $secrets := include "holdfast.mountedSecrets" . | fromYaml }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ include "holdfast.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "holdfast.labels" . | nindent 4 }}
spec:
  replicas: {{ int .Values.replicas }}
  serviceName: {{ include "holdfast.name" . }}-headless
  # In order, the first pod would wait for a majority, and the second for the first.
  podManagementPolicy: Parallel
  updateStrategy:
    type: RollingUpdate
  # Time for clients to find the pod that came back, before the next one goes.
  minReadySeconds: 2
  selector:
    matchLabels:
      {{- include "holdfast.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "holdfast.selector" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      annotations:
        # Not every setting can be reloaded, so a change to the config restarts the pods.
        checksum/config: {{ include "holdfast.config" . | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      # Lame duck mode, and then time to hand over and finish the writes in flight.
      terminationGracePeriodSeconds: {{ add .Values.lameDuck.durationSeconds 30 }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      {{- with .Values.podSecurityContext }}
      securityContext:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      affinity:
        podAntiAffinity:
          {{- $peers := dict "matchLabels" (include "holdfast.selector" . | fromYaml) }}
          {{- $byNode := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" $peers }}
          {{- $byZone := dict "topologyKey" "topology.kubernetes.io/zone" "labelSelector" $peers }}
          preferredDuringSchedulingIgnoredDuringExecution:
            - { weight: 100, podAffinityTerm: {{ toJson $byZone }} }
          {{- if eq .Values.antiAffinity "preferred" }}
            - { weight: 100, podAffinityTerm: {{ toJson $byNode }} }
          {{- else }}
          requiredDuringSchedulingIgnoredDuringExecution:
            - {{ toJson $byNode }}
          {{- end }}
      containers:
        - name: holdfast
          {{- $repository := required "set image.repository to where you pushed the image" .Values.image.repository }}
          image: {{ printf "%s:%s" $repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [--config, /etc/holdfast/config/holdfast.conf]
          env:
            - name: POD_NAME
              valueFrom: { fieldRef: { fieldPath: metadata.name } }
            - name: POD_ADDRESS
              value: "'$(POD_NAME).{{ include "holdfast.podDomain" . }}:6222'"
            - name: ROUTE_SECRET
              valueFrom:
                secretKeyRef: { name: {{ include "holdfast.passwordSecretName" . | quote }}, key: password }
            # In quotes, so that the config file takes it as written.
            - name: ROUTE_PASSWORD
              value: "'$(ROUTE_SECRET)'"
          ports:
            {{- range $name, $port := include "holdfast.clientPorts" . | fromYaml }}
            - { name: {{ $name }}, containerPort: {{ $port }} }
            {{- end }}
            - { name: cluster, containerPort: 6222 }
            - { name: monitor, containerPort: 8222 }
          # Holds a rollout until every replica here has caught up. It never gives up, because a restart would not
          # shorten a recovery or bring the other servers back.
          startupProbe:
            httpGet: { port: monitor, path: /healthz }
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 2147483647
          # These two ask only about this process, so that losing its peers neither hides nor restarts it.
          readinessProbe:
            httpGet: { port: monitor, path: "/healthz?js-server-only=true" }
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 3
          livenessProbe:
            httpGet: { port: monitor, path: "/healthz?js-enabled-only=true" }
            periodSeconds: 10
            timeoutSeconds: 10
            # It fails in lame duck mode, and so must outlast that.
            failureThreshold: {{ add (div .Values.lameDuck.durationSeconds 10) 5 }}
          lifecycle:
            # SIGTERM follows as soon as this returns, and would cut lame duck mode short. The file goes when the
            # server stops.
            preStop:
              exec:
                command:
                  - sh
                  - -c
                  - >-
                    file=/run/holdfast/holdfast.pid;
                    [ -e $file ] || exit 0;
                    kill -USR2 `cat $file` && while [ -e $file ]; do sleep 0.2; done
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          {{- with .Values.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          volumeMounts:
            - { name: store, mountPath: /var/lib/holdfast }
            - { name: run, mountPath: /run/holdfast }
            - { name: config, mountPath: /etc/holdfast/config, readOnly: true }
            {{- range $folder, $_ := $secrets }}
            - { name: {{ $folder }}, mountPath: /etc/holdfast/{{ $folder }}, readOnly: true }
            {{- end }}
      volumes:
        - name: run
          emptyDir: { medium: Memory, sizeLimit: 1Mi }
        - name: config
          configMap: { name: {{ include "holdfast.name" . }} }
        {{- range $folder, $secret := $secrets }}
        - name: {{ $folder }}
          secret: { secretName: {{ quote $secret }}, defaultMode: 0440 }
        {{- end }}
  volumeClaimTemplates:
    - metadata:
        name: store
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: { storage: {{ .Values.storage.size }} }
