{{/* What the pods have in common. */}}

{{/* Takes the root and a component. */}}
{{- define "sandpool.podMetadata" -}}
{{- $values := (first .).Values -}}
labels:
  {{- include "sandpool.selector" . | nindent 2 }}
annotations:
  {{- /* A change to what a pod reads at its start replaces it. */}}
  {{- if eq (last .) "redis" }}
  checksum/secrets: {{ get $values.secrets.values "redis-password" | sha256sum | quote }}
  {{- else }}
  checksum/secrets: {{ toJson $values.secrets | sha256sum | quote }}
  checksum/runtimes: {{ sha256sum $values.sandboxes.runtimesToml | quote }}
  {{- end }}
{{- end }}

{{/* Takes the root and a component's values. */}}
{{- define "sandpool.pod" -}}
{{- if eq (get (last .) "engine") "kubernetes" -}}
serviceAccountName: {{ include "sandpool.name" (first .) }}-worker
automountServiceAccountToken: true
{{- else -}}
automountServiceAccountToken: false
{{- end }}
{{- /* Kubernetes would make SANDPOOL_* variables from the names of Services. */}}
enableServiceLinks: false
securityContext:
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
{{- with (first .).Values.imagePullSecret }}
imagePullSecrets:
  - name: {{ quote . }}
{{- end }}
{{- with (last .).placement }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* Every container but the Docker daemon has this. */}}
{{- define "sandpool.confined" -}}
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: { drop: [ALL] }
  seccompProfile: { type: RuntimeDefault }
{{- end }}

{{- define "sandpool.container" -}}
image: {{ .Values.image | quote }}
imagePullPolicy: {{ .Values.imagePullPolicy }}
{{ include "sandpool.confined" . }}
{{- end }}

{{- define "sandpool.mounts" -}}
- { name: tmp, mountPath: /tmp }
{{- if .Values.sandboxes.runtimesToml }}
- { name: runtimes, mountPath: /etc/sandpool, readOnly: true }
{{- end }}
{{- end }}

{{- define "sandpool.volumes" -}}
- { name: tmp, emptyDir: {} }
{{- if .Values.sandboxes.runtimesToml }}
- name: runtimes
  configMap: { name: {{ include "sandpool.name" . }}-runtimes }
{{- end }}
{{- end }}

{{- define "sandpool.blobMount" -}}
{{- if not .Values.blobs.s3.url -}}
- { name: blobs, mountPath: /var/lib/sandpool/blobs }
{{- end }}
{{- end }}

{{- define "sandpool.blobVolume" -}}
{{- if not .Values.blobs.s3.url -}}
- name: blobs
  persistentVolumeClaim:
    claimName: {{ .Values.blobs.volume.existingClaim | default (printf "%s-blobs" (include "sandpool.name" .)) | quote }}
{{- end }}
{{- end }}
