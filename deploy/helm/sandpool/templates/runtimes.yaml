{{- if .Values.sandboxes.runtimesToml }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "sandpool.metadata" (list . "runtimes") | nindent 2 }}
data:
  runtimes.toml: {{ toJson .Values.sandboxes.runtimesToml }}
{{- end }}
