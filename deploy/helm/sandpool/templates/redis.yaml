{{- if .Values.redis.bundled }}
{{- $redis := list . "redis" }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "sandpool.metadata" $redis | nindent 2 }}
spec:
  replicas: 1
  serviceName: {{ include "sandpool.name" . }}-redis
  selector:
    matchLabels:
      {{- include "sandpool.selector" $redis | nindent 6 }}
  template:
    metadata:
      {{- include "sandpool.podMetadata" $redis | nindent 6 }}
    spec:
      {{- include "sandpool.pod" (list . .Values.redis) | nindent 6 }}
      terminationGracePeriodSeconds: 60
      containers:
        - name: redis
          image: {{ quote .Values.redis.image }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          {{- include "sandpool.confined" . | nindent 10 }}
          # The shell refuses an empty password, which to Redis means none.
          command:
            - sh
            - -c
            - exec redis-server --requirepass "${REDISCLI_AUTH:?redis-password is empty}" "$@"
            - sh
          args:
            - --dir
            - /data
            - --appendonly
            - "yes"
            - --save
            - ""
            - --maxmemory
            - {{ quote .Values.redis.maxmemory }}
            - --maxmemory-policy
            - noeviction
          env:
            {{- include "sandpool.fromSecret" (list . "REDISCLI_AUTH" "redis-password" false) | nindent 12 }}
          ports:
            - { name: redis, containerPort: 6379 }
          # The port is open while the data loads, so a long load is never cut short.
          livenessProbe:
            tcpSocket: { port: redis }
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            exec: { command: [sh, -c, redis-cli ping | grep -q PONG] }
            periodSeconds: 3
            timeoutSeconds: 10
          resources:
            {{- toYaml .Values.redis.resources | nindent 12 }}
          volumeMounts:
            - { name: data, mountPath: /data }
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.redis.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: { storage: {{ quote .Values.redis.storage }} }
---
apiVersion: v1
kind: Service
metadata:
  {{- include "sandpool.metadata" $redis | nindent 2 }}
spec:
  selector:
    {{- include "sandpool.selector" $redis | nindent 4 }}
  ports:
    - { name: redis, port: 6379, targetPort: redis }
{{- end }}
