{{/* Each of these takes a list: the root, and a role. */}}

{{- define "glovebox.name" -}}
{{ (first .).Release.Name | trunc 44 | trimSuffix "-" }}-{{ last . }}
{{- end }}

{{- define "glovebox.selector" -}}
app.kubernetes.io/name: glovebox
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "glovebox.metadata" -}}
name: {{ include "glovebox.name" . }}
labels:
  {{- include "glovebox.selector" . | nindent 2 }}
  app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{- define "glovebox.config" -}}
{{- $values := (first .).Values }}
{{- $fleet := dict "role" (last .) "objects" (required "objects.url must name a bucket, such as https://s3.example.com/BUCKET" $values.objects.url) }}
{{- with $values.objects.region }}{{ $_ := set $fleet "objects_region" . }}{{ end }}
{{- $own := dict "version" 1 "fleet" $fleet "metrics" (dict "listen" (printf ":%d" (int $values.metrics.port))
  "tls_cert" "/etc/glovebox/metrics/tls.crt" "tls_key" "/etc/glovebox/metrics/tls.key") }}
{{- $config := deepCopy $values.config }}
{{- range $name, $port := $values.api.ports }}
  {{- if and $port (eq (last $) "api") }}
    {{- $_ := set $own $name (dict "listen" (printf ":%d" (int $port)) "tls_cert" "/etc/glovebox/tls/tls.crt" "tls_key" "/etc/glovebox/tls/tls.key") }}
  {{- else }}
    {{- $_ := unset $config $name }}
  {{- end }}
{{- end }}
{{- if eq (last .) "host" }}
  {{- $_ := merge $fleet (dict "listen" (printf ":%d" (int $values.hosts.port)) "needs_holder" true) }}
{{- end }}
{{- /* The config file reads 1e+06 as no number, and that is how YAML would have a million. */}}
{{- mergeOverwrite $config $own | toPrettyJson }}
{{- end }}

{{/* The rest of a pod, and of its container, that replicas and hosts share. */}}

{{- define "glovebox.podMetadata" -}}
labels:
  {{- include "glovebox.selector" . | nindent 2 }}
annotations:
  checksum/config: {{ include "glovebox.config" . | sha256sum }}
{{- end }}

{{- define "glovebox.image" -}}
image: {{ required "image.name must name the image that `make image` built" (first .).Values.image.name | quote }}
imagePullPolicy: {{ (first .).Values.image.pullPolicy }}
{{- end }}

{{- define "glovebox.member" -}}
{{- $values := (first .).Values -}}
{{ include "glovebox.image" . }}
{{- with $values.objects.secretName }}
envFrom:
  - secretRef: {name: {{ quote . }}}
{{- end }}
{{- /* The fleet's port opens last. No probe restarts a member: it waits for its database by itself. */}}
readinessProbe:
  tcpSocket: {port: fleet}
  periodSeconds: 2
  timeoutSeconds: 5
env:
  - name: POD_IP
    valueFrom: {fieldRef: {fieldPath: status.podIP}}
  - name: GLOVEBOX_CONFIG
    value: /etc/glovebox/config/config.yaml
  - name: GLOVEBOX_DATABASE_URL
    valueFrom: {secretKeyRef: {name: {{ required "database.secretName must name a Secret with the key \"url\"" $values.database.secretName | quote }}, key: url}}
{{- end }}

{{- define "glovebox.mounts" -}}
- {name: config, mountPath: /etc/glovebox/config, readOnly: true}
- {name: keys, mountPath: /etc/glovebox/fleet, readOnly: true}
- {name: metrics, mountPath: /etc/glovebox/metrics, readOnly: true}
{{- end }}

{{- define "glovebox.keys" -}}
- name: keys
  secret: {secretName: "{{ (first .).Values.keys.name }}-{{ last . }}", defaultMode: 288}
{{- end }}

{{- define "glovebox.volumes" -}}
{{ include "glovebox.keys" . }}
- name: config
  configMap: {name: {{ include "glovebox.name" . }}}
- name: metrics
  secret: {secretName: {{ include "glovebox.name" (list (first .) "metrics") }}, defaultMode: 288}
{{- end }}

{{/* These take nothing. */}}

{{- define "glovebox.unprivilegedPod" -}}
securityContext: {runAsNonRoot: true, runAsUser: 65532, runAsGroup: 65532, fsGroup: 65532, seccompProfile: {type: RuntimeDefault}}
{{- end }}

{{- define "glovebox.unprivilegedContainer" -}}
securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
{{- end }}
