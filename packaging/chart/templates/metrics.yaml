{{- $role := list . "metrics" }}
{{- $name := include "glovebox.name" $role }}
{{- $data := (lookup "v1" "Secret" .Release.Namespace $name).data }}
{{- if not $data }}
  {{- $made := genSelfSignedCert $name nil (list $name) 3650 }}
  {{- $data = dict "tls.crt" (b64enc $made.Cert) "tls.key" (b64enc $made.Key) }}
{{- end }}
# Apart from the clients' certificate, whose key no host may have.
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  {{- include "glovebox.metadata" $role | nindent 2 }}
data: {{ toJson $data }}
{{- if .Values.metrics.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "glovebox.metadata" $role | nindent 2 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: glovebox
      app.kubernetes.io/instance: {{ quote .Release.Name }}
  podMetricsEndpoints:
    - port: metrics
      scheme: https
      tlsConfig:
        serverName: {{ $name }}
        ca: {secret: {name: {{ $name }}, key: tls.crt}}
{{- end }}
