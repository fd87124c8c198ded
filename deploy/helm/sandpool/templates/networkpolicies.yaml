{{- $policy := .Values.networkPolicy }}
{{- if $policy.enabled }}
{{- $ours := dict "podSelector" (dict "matchLabels" (include "sandpool.releaseLabels" . | fromYaml)) }}
{{- $redisFrom := prepend $policy.redisFrom $ours }}
{{- if .Values.keda.enabled }}
{{- $keda := dict "matchLabels" (dict "kubernetes.io/metadata.name" .Values.keda.namespace) }}
{{- $redisFrom = append $redisFrom (dict "namespaceSelector" $keda) }}
{{- end }}
{{- $doors := dict "api" (list 8000 $policy.apiFrom) "worker" (list 9100 $policy.metricsFrom) }}
{{- if .Values.flower.enabled }}{{ $_ := set $doors "flower" (list 5555 $policy.flowerFrom) }}{{ end }}
{{- if .Values.redis.bundled }}{{ $_ := set $doors "redis" (list 6379 $redisFrom) }}{{ end }}
{{- range $component, $door := $doors }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "sandpool.metadata" (list $ $component) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "sandpool.selector" (list $ $component) | nindent 6 }}
  policyTypes: [Ingress, Egress]
  {{- $runsPods := and (eq $component "worker") (eq $.Values.worker.engine "kubernetes") }}
  {{- /* No rule at all for no peers: a rule with an empty `from` lets everybody in. */}}
  {{- if or (last $door) $runsPods }}
  ingress:
    {{- with last $door }}
    - ports: [{ port: {{ first $door }} }]
      from:
        {{- toYaml . | nindent 8 }}
    {{- end }}
    {{- if $runsPods }}
    # Open to every sandbox, so that the network test meets only the sandboxes' own policy.
    - ports: {{ include "sandpool.listenerPorts" $ }}
      from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: {{ include "sandpool.sandboxNamespace" $ | quote }}
    {{- end }}
  {{- end }}
  {{- if ne $component "redis" }}
  egress:
    - ports: [{ port: 53, protocol: UDP }, { port: 53, protocol: TCP }]
    {{- if $.Values.redis.bundled }}
    - ports: [{ port: 6379 }]
      to:
        - podSelector:
            matchLabels:
              {{- include "sandpool.selector" (list $ "redis") | nindent 14 }}
    {{- end }}
    {{- if and $runsPods $policy.apiServer }}
    {{- toYaml $policy.apiServer | nindent 4 }}
    {{- end }}
    {{- with $policy.egress }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}
