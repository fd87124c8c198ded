{{/* The containers' variables. Each container gets only the secrets that it uses. */}}

{{/* Takes the root, a variable, a key of the Secret, and whether that may be absent. */}}
{{- define "sandpool.fromSecret" -}}
- name: {{ index . 1 }}
  valueFrom:
    secretKeyRef:
      name: {{ include "sandpool.secretName" (first .) | quote }}
      key: {{ index . 2 }}
      optional: {{ index . 3 }}
{{- end }}

{{- define "sandpool.env" -}}
- { name: SANDPOOL_NAMESPACE, value: {{ quote .Values.keyPrefix }} }
{{- if .Values.sandboxes.runtimesToml }}
- { name: SANDPOOL_RUNTIMES, value: /etc/sandpool/runtimes.toml }
{{- end }}
{{- range $name, $value := .Values.env }}
{{- /* As JSON, or a large number would be written as 1e+06. */}}
- name: {{ quote $name }}
  value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}
{{- end }}
{{- end }}

{{- define "sandpool.redisEnv" -}}
{{- if .Values.redis.bundled -}}
{{ include "sandpool.fromSecret" (list . "REDIS_PASSWORD" "redis-password" false) }}
- name: SANDPOOL_REDIS_URL
  value: redis://:$(REDIS_PASSWORD)@{{ include "sandpool.name" . }}-redis:6379/0
{{- else -}}
{{ include "sandpool.fromSecret" (list . "SANDPOOL_REDIS_URL" "redis-url" false) }}
{{- end }}
{{- end }}

{{- define "sandpool.blobEnv" -}}
{{- $s3 := .Values.blobs.s3 -}}
- { name: SANDPOOL_BLOB_URL, value: {{ $s3.url | default "/var/lib/sandpool/blobs" | quote }} }
{{- if $s3.url }}
{{- with $s3.endpoint }}
- { name: AWS_ENDPOINT_URL, value: {{ quote . }} }
{{- end }}
{{- with $s3.region }}
- { name: AWS_REGION, value: {{ quote . }} }
{{- end }}
{{ include "sandpool.fromSecret" (list . "AWS_ACCESS_KEY_ID" "aws-access-key-id" false) }}
{{ include "sandpool.fromSecret" (list . "AWS_SECRET_ACCESS_KEY" "aws-secret-access-key" false) }}
{{- end }}
{{- end }}

{{- define "sandpool.kubernetesEnv" -}}
{{- $sandboxes := .Values.sandboxes -}}
- { name: SANDPOOL_ENGINE, value: kubernetes }
- name: SANDPOOL_KUBERNETES_WORKER_ADDRESS
  valueFrom:
    fieldRef: { fieldPath: status.podIP }
{{- range $name, $value := dict
  "NAMESPACE" (include "sandpool.sandboxNamespace" .)
  "REPOSITORY" $sandboxes.repository
  "RUNTIMES" (join "," $sandboxes.runtimes)
  "PULL_POLICY" .Values.imagePullPolicy
  "PULL_SECRETS" .Values.imagePullSecret
  "NETWORK" $sandboxes.network
  "SECCOMP_PROFILE" $sandboxes.seccompProfile
  "RUNTIME_CLASS" $sandboxes.runtimeClassName
  "PRIORITY_CLASS" $sandboxes.priorityClassName
  "NODE_SELECTOR" (toJson $sandboxes.nodeSelector)
  "TOLERATIONS" (toJson $sandboxes.tolerations)
}}
{{- if $value }}
- { name: SANDPOOL_KUBERNETES_{{ $name }}, value: {{ quote $value }} }
{{- end }}
{{- end }}
{{- end }}
