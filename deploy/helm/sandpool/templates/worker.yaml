{{- $worker := list . "worker" }}
{{- $host := "unix:///run/daemon/docker.sock" }}
{{- /* `helm upgrade --reuse-values` of an older release has no worker.engine at all. */}}
{{- $docker := ne (toString .Values.worker.engine) "kubernetes" }}
{{- $pulls := and $docker .Values.sandboxes.repository .Values.imagePullSecret }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "sandpool.metadata" $worker | nindent 2 }}
spec:
  {{- if not .Values.keda.enabled }}
  replicas: {{ .Values.worker.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: { maxUnavailable: 1, maxSurge: 1 }
  # A new pod first pulls or builds its sandbox images.
  progressDeadlineSeconds: 1800
  selector:
    matchLabels:
      {{- include "sandpool.selector" $worker | nindent 6 }}
  template:
    metadata:
      {{- include "sandpool.podMetadata" $worker | nindent 6 }}
        kubectl.kubernetes.io/default-container: worker
        prometheus.io/scrape: "true"
        prometheus.io/port: "9100"
    spec:
      {{- include "sandpool.pod" (list . .Values.worker) | nindent 6 }}
      terminationGracePeriodSeconds: {{ int .Values.worker.graceSeconds }}
      {{- if $docker }}
      initContainers:
        # A sidecar: it is told to stop only when the worker has drained.
        - name: docker
          image: {{ quote .Values.docker.image }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          restartPolicy: Always
          securityContext:
            privileged: true
          # With `dockerd` named, the image opens no TCP port.
          args: {{ concat (list "dockerd" (print "--host=" $host) "--group=10001") .Values.docker.args | toJson }}
          env:
            - { name: DOCKER_HOST, value: {{ quote $host }} }
          startupProbe:
            exec: { command: [docker, version] }
            periodSeconds: 2
            timeoutSeconds: 10
            failureThreshold: 60
          livenessProbe:
            exec: { command: [docker, version] }
            periodSeconds: 30
            timeoutSeconds: 20
            failureThreshold: 4
          # No limits: each sandbox has its own, and one on their sum would kill the wrong job.
          resources:
            requests:
              cpu: {{ int .Values.worker.slots | quote }}
              memory: {{ add .Values.worker.memoryMb .Values.docker.overheadMb }}Mi
              ephemeral-storage: {{ quote .Values.docker.storage }}
          volumeMounts:
            - { name: docker-socket, mountPath: /run/daemon }
            - { name: docker-data, mountPath: /var/lib/docker }
        - name: images
          {{- include "sandpool.container" . | nindent 10 }}
          args:
            - build
            {{- range .Values.sandboxes.runtimes }}
            - {{ quote . }}
            {{- end }}
            {{- with .Values.sandboxes.repository }}
            - {{ print "--pull=" . | quote }}
            {{- end }}
          env:
            - { name: DOCKER_HOST, value: {{ quote $host }} }
            {{- if $pulls }}
            - { name: DOCKER_CONFIG, value: /etc/registry-login }
            {{- end }}
            {{- include "sandpool.env" . | nindent 12 }}
          resources:
            {{- toYaml .Values.worker.resources | nindent 12 }}
          volumeMounts:
            - { name: docker-socket, mountPath: /run/daemon }
            {{- if $pulls }}
            - { name: registry-login, mountPath: /etc/registry-login, readOnly: true }
            {{- end }}
            {{- include "sandpool.mounts" . | nindent 12 }}
      {{- end }}
      containers:
        - name: worker
          {{- include "sandpool.container" . | nindent 10 }}
          args: [worker, --metrics-port, "9100"]
          env:
            {{- if $docker }}
            - { name: DOCKER_HOST, value: {{ quote $host }} }
            {{- else }}
            {{- include "sandpool.kubernetesEnv" . | nindent 12 }}
            {{- end }}
            - { name: SANDPOOL_METRICS_HOST, value: 0.0.0.0 }
            - { name: SANDPOOL_SLOTS, value: {{ int .Values.worker.slots | quote }} }
            - { name: SANDPOOL_WORKER_MEMORY_MB, value: {{ int .Values.worker.memoryMb | quote }} }
            {{- include "sandpool.redisEnv" . | nindent 12 }}
            {{- include "sandpool.blobEnv" . | nindent 12 }}
            {{- include "sandpool.fromSecret" (list . "SANDPOOL_WEBHOOK_SECRET" "webhook-secret" true) | nindent 12 }}
            {{- include "sandpool.env" . | nindent 12 }}
          ports:
            - { name: metrics, containerPort: 9100 }
          # It waits up to 120 s for Redis, and on Kubernetes up to 300 s for its first sandbox's image.
          startupProbe:
            tcpSocket: { port: metrics }
            periodSeconds: 2
            failureThreshold: {{ $docker | ternary 90 300 }}
          # Not its readiness: a worker outlasts an outage of Redis or its engine, and keeps its results.
          livenessProbe:
            tcpSocket: { port: metrics }
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            exec: { command: [sandpool-probe, "9100", /metrics, sandpool_worker_ready 1.0] }
            timeoutSeconds: 10
          resources:
            {{- toYaml .Values.worker.resources | nindent 12 }}
          volumeMounts:
            {{- if $docker }}
            - { name: docker-socket, mountPath: /run/daemon }
            {{- end }}
            {{- include "sandpool.mounts" . | nindent 12 }}
            {{- include "sandpool.blobMount" . | nindent 12 }}
      volumes:
        {{- if $docker }}
        - { name: docker-socket, emptyDir: {} }
        - name: docker-data
          emptyDir: { sizeLimit: {{ quote .Values.docker.storage }} }
        {{- end }}
        {{- if $pulls }}
        - name: registry-login
          secret:
            secretName: {{ quote .Values.imagePullSecret }}
            items: [{ key: .dockerconfigjson, path: config.json }]
        {{- end }}
        {{- include "sandpool.volumes" . | nindent 8 }}
        {{- include "sandpool.blobVolume" . | nindent 8 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "sandpool.metadata" $worker | nindent 2 }}
spec:
  maxUnavailable: 25%
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "sandpool.selector" $worker | nindent 6 }}
