{{- $api := list . "api" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "sandpool.metadata" $api | nindent 2 }}
spec:
  replicas: {{ .Values.api.replicas }}
  selector:
    matchLabels:
      {{- include "sandpool.selector" $api | nindent 6 }}
  template:
    metadata:
      {{- include "sandpool.podMetadata" $api | nindent 6 }}
    spec:
      {{- include "sandpool.pod" (list . .Values.api) | nindent 6 }}
      terminationGracePeriodSeconds: {{ int .Values.api.graceSeconds }}
      containers:
        - name: api
          {{- include "sandpool.container" . | nindent 10 }}
          args: [serve, --host, 0.0.0.0, --port, "8000"]
          env:
            {{- include "sandpool.redisEnv" . | nindent 12 }}
            {{- include "sandpool.blobEnv" . | nindent 12 }}
            {{- include "sandpool.fromSecret" (list . "SANDPOOL_API_KEYS" "api-keys" false) | nindent 12 }}
            - { name: SANDPOOL_HTTP_GRACE_S, value: {{ max 0 (sub .Values.api.graceSeconds 30) | quote }} }
            {{- include "sandpool.env" . | nindent 12 }}
          ports:
            - { name: http, containerPort: 8000 }
          startupProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /health, port: http }
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /ready, port: http }
            timeoutSeconds: 10
          lifecycle:
            # Requests still arrive until every node has heard that this pod is leaving.
            preStop:
              exec: { command: [sleep, "5"] }
          resources:
            {{- toYaml .Values.api.resources | nindent 12 }}
          volumeMounts:
            {{- include "sandpool.mounts" . | nindent 12 }}
            {{- include "sandpool.blobMount" . | nindent 12 }}
      volumes:
        {{- include "sandpool.volumes" . | nindent 8 }}
        {{- include "sandpool.blobVolume" . | nindent 8 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "sandpool.metadata" $api | nindent 2 }}
spec:
  type: {{ .Values.api.serviceType }}
  selector:
    {{- include "sandpool.selector" $api | nindent 4 }}
  ports:
    - { name: http, port: 8000, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "sandpool.metadata" $api | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "sandpool.selector" $api | nindent 6 }}
