{{- if .Values.flower.enabled }}
{{- $flower := list . "flower" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "sandpool.metadata" $flower | nindent 2 }}
spec:
  replicas: 1
  selector:
    matchLabels:
      {{- include "sandpool.selector" $flower | nindent 6 }}
  template:
    metadata:
      {{- include "sandpool.podMetadata" $flower | nindent 6 }}
    spec:
      {{- include "sandpool.pod" (list . .Values.flower) | nindent 6 }}
      containers:
        - name: flower
          {{- include "sandpool.container" . | nindent 10 }}
          args: [flower, --host, 0.0.0.0, --port, "5555"]
          env:
            {{- include "sandpool.redisEnv" . | nindent 12 }}
            {{- include "sandpool.fromSecret" (list . "SANDPOOL_FLOWER_PASSWORD" "flower-password" false) | nindent 12 }}
            {{- include "sandpool.env" . | nindent 12 }}
          ports:
            - { name: http, containerPort: 5555 }
          livenessProbe:
            httpGet: { path: /healthcheck, port: http }
            timeoutSeconds: 10
            failureThreshold: 12
          readinessProbe:
            httpGet: { path: /healthcheck, port: http }
            timeoutSeconds: 10
          resources:
            {{- toYaml .Values.flower.resources | nindent 12 }}
          volumeMounts:
            {{- include "sandpool.mounts" . | nindent 12 }}
      volumes:
        {{- include "sandpool.volumes" . | nindent 8 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "sandpool.metadata" $flower | nindent 2 }}
spec:
  selector:
    {{- include "sandpool.selector" $flower | nindent 4 }}
  ports:
    - { name: http, port: 5555, targetPort: http }
{{- end }}
