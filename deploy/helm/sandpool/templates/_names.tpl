{{/* Names and labels. A template that takes a list takes the root and then a component. */}}

{{/* Short enough for a StatefulSet's name with a component after it. */}}
{{- define "sandpool.name" -}}
{{- $name := .Release.Name -}}
{{- if not (contains "sandpool" $name) }}{{ $name = printf "%s-sandpool" $name }}{{ end -}}
{{- if gt (len $name) 43 -}}
{{- $name = printf "%s-%s" (trunc 34 $name | trimSuffix "-") (sha256sum $name | trunc 8) -}}
{{- end -}}
{{- $name -}}
{{- end }}

{{- define "sandpool.secretName" -}}
{{ .Values.secrets.existing | default (include "sandpool.name" .) }}
{{- end }}

{{- define "sandpool.releaseLabels" -}}
app.kubernetes.io/name: sandpool
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "sandpool.selector" -}}
{{ include "sandpool.releaseLabels" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "sandpool.metadata" -}}
{{- $root := first . -}}
name: {{ include "sandpool.name" $root }}-{{ last . }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "sandpool.selector" . | nindent 2 }}
  app.kubernetes.io/managed-by: {{ $root.Release.Service }}
{{- end }}

{{/* Namespaces are cluster-wide, so the default holds the release's namespace too. */}}
{{- define "sandpool.sandboxNamespace" -}}
{{- $name := include "sandpool.name" . -}}
{{- if ne $name .Release.Namespace }}{{ $name = printf "%s-%s" .Release.Namespace $name }}{{ end -}}
{{- if gt (len $name) 53 -}}
{{- $name = printf "%s-%s" (trunc 44 $name | trimSuffix "-") (sha256sum $name | trunc 8) -}}
{{- end -}}
{{- .Values.sandboxes.namespace | default (printf "%s-sandboxes" $name) -}}
{{- end }}

{{- define "sandpool.sandboxMetadata" -}}
{{- $metadata := include "sandpool.metadata" . | fromYaml -}}
{{- set $metadata "namespace" (include "sandpool.sandboxNamespace" (first .)) | toYaml -}}
{{- end }}

{{/* Where a worker listens for its network test. */}}
{{- define "sandpool.listenerPorts" -}}
[{ port: 9101, endPort: 9131 }]
{{- end }}
