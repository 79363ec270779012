{{- range $role, $values := dict "api" .Values.api "host" .Values.hosts }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "glovebox.metadata" (list $ $role) | nindent 2 }}
data:
  config.yaml: |
    {{- include "glovebox.config" (list $ $role) | nindent 4 }}
---
# It has no rights in Kubernetes, and is there for a cloud's workload identity.
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "glovebox.metadata" (list $ $role) | nindent 2 }}
  annotations: {{ toJson $values.serviceAccountAnnotations }}
automountServiceAccountToken: false
imagePullSecrets: {{ toJson $.Values.image.pullSecrets }}
{{- end }}
