{{- $volume := .Values.blobs.volume }}
{{- if not (or .Values.blobs.s3.url $volume.existingClaim) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "sandpool.metadata" (list . "blobs") | nindent 2 }}
  annotations:
    # Redis's claim outlives the release too, and its records name these files.
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteMany]
  {{- with $volume.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: { storage: {{ quote $volume.storage }} }
{{- end }}
