{{- if not .Values.secrets.existing }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "sandpool.secretName" . }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "sandpool.releaseLabels" . | nindent 4 }}
data:
  {{- range $key, $value := .Values.secrets.values }}
  {{ $key }}: {{ b64enc $value | quote }}
  {{- end }}
{{- end }}
