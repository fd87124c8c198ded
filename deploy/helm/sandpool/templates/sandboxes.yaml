{{- /* The namespace of the sandboxes' pods, what workers may do in it, and its network rules. */ -}}
{{- if eq .Values.worker.engine "kubernetes" }}
{{- $name := include "sandpool.name" . }}
{{- $namespace := include "sandpool.sandboxNamespace" . }}
{{- if .Values.sandboxes.createNamespace }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ quote $namespace }}
  labels:
    {{- include "sandpool.releaseLabels" . | nindent 4 }}
    # This is what keeps a worker from making a pod that is more than a sandbox.
    pod-security.kubernetes.io/enforce: restricted
{{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "sandpool.metadata" (list . "worker") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "sandpool.sandboxMetadata" (list . "worker") | nindent 2 }}
rules:
  - { apiGroups: [""], resources: [pods], verbs: [create, delete, list, watch] }
  - { apiGroups: [""], resources: [pods/exec], verbs: [create, get] }
  - { apiGroups: [""], resources: [pods/resize], verbs: [patch] }
  # Each worker's pods belong to a Job that runs nothing, and that expires when the worker dies.
  - { apiGroups: [batch], resources: [jobs], verbs: [create, delete, list, patch] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "sandpool.sandboxMetadata" (list . "worker") | nindent 2 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-worker }
subjects:
  - { kind: ServiceAccount, name: {{ $name }}-worker, namespace: {{ quote .Release.Namespace }} }
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "sandpool.sandboxMetadata" (list . "deny") | nindent 2 }}
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
---
# The control of a worker's network test. No job runs in such a pod.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "sandpool.sandboxMetadata" (list . "control") | nindent 2 }}
spec:
  podSelector:
    matchLabels: { sandpool.network: control }
  policyTypes: [Egress]
  egress:
    - ports: {{ include "sandpool.listenerPorts" . }}
      to:
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: {{ quote .Release.Namespace }} }
          podSelector:
            matchLabels:
              {{- include "sandpool.selector" (list . "worker") | nindent 14 }}
{{- with .Values.sandboxes.egress }}
---
# Only for a runtime with `network = true`.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "sandpool.sandboxMetadata" (list $ "open") | nindent 2 }}
spec:
  podSelector:
    matchLabels: { sandpool.network: open }
  policyTypes: [Egress]
  egress:
    {{- toYaml . | nindent 4 }}
{{- end }}
{{- end }}
