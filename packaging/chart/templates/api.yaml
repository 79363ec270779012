{{- $role := list . "api" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "glovebox.metadata" $role | nindent 2 }}
spec:
  replicas: {{ .Values.api.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "glovebox.selector" $role | nindent 6 }}
  template:
    metadata:
      {{- include "glovebox.podMetadata" $role | nindent 6 }}
    spec:
      serviceAccountName: {{ include "glovebox.name" $role }}
      {{- include "glovebox.unprivilegedPod" . | nindent 6 }}
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      nodeSelector: {{ toJson .Values.api.nodeSelector }}
      tolerations: {{ toJson .Values.api.tolerations }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "glovebox.selector" $role | nindent 14 }}
      containers:
        - name: api
          args: [serve, "--advertise=[$(POD_IP)]:7076"]
          {{- include "glovebox.member" $role | nindent 10 }}
            {{- range .Values.api.env }}
            - {{ toJson . }}
            {{- end }}
          {{- include "glovebox.unprivilegedContainer" . | nindent 10 }}
          resources: {{ toJson .Values.api.resources }}
          # The Service stops sending it callers meanwhile.
          lifecycle: {preStop: {sleep: {seconds: 5}}}
          ports:
            - {name: fleet, containerPort: 7076}
            - {name: metrics, containerPort: {{ .Values.metrics.port }}}
            {{- range $name, $port := .Values.api.ports }}
            {{- if $port }}
            - {name: {{ $name }}, containerPort: {{ $port }}}
            {{- end }}
            {{- end }}
          volumeMounts:
            {{- include "glovebox.mounts" $role | nindent 12 }}
            - {name: tls, mountPath: /etc/glovebox/tls, readOnly: true}
            - {name: scratch, mountPath: /var/lib/glovebox}
      volumes:
        {{- include "glovebox.volumes" $role | nindent 8 }}
        - name: tls
          secret: {secretName: {{ required "tls.secretName must name a kubernetes.io/tls Secret" .Values.tls.secretName | quote }}, defaultMode: 288}
        - name: scratch
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "glovebox.metadata" $role | nindent 2 }}
  annotations: {{ toJson .Values.api.service.annotations }}
spec:
  type: {{ .Values.api.service.type }}
  selector:
    {{- include "glovebox.selector" $role | nindent 4 }}
  ports:
    {{- range $name, $port := .Values.api.ports }}
    {{- if $port }}
    - {name: {{ $name }}, port: {{ $port }}, targetPort: {{ $name }}}
    {{- end }}
    {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "glovebox.metadata" $role | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "glovebox.selector" $role | nindent 6 }}
