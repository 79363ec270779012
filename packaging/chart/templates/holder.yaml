{{- $role := list . "holder" }}
{{- $everywhere := printf "%s-%s" (include "glovebox.name" $role) .Release.Namespace }}
# Drains and autoscalers ignore a DaemonSet's pods. A holder stands for its node's host: the
# scheduler must find it a node, and its eviction ends only when the sessions have moved.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "glovebox.metadata" $role | nindent 2 }}
spec:
  replicas: {{ .Values.hosts.count }}
  serviceName: {{ include "glovebox.name" $role }}
  podManagementPolicy: Parallel
  # To replace a holder is to drain its host, which an upgrade must not do.
  updateStrategy: {type: OnDelete}
  selector:
    matchLabels:
      {{- include "glovebox.selector" $role | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "glovebox.selector" $role | nindent 8 }}
    spec:
      serviceAccountName: {{ include "glovebox.name" $role }}
      {{- include "glovebox.unprivilegedPod" . | nindent 6 }}
      enableServiceLinks: false
      priorityClassName: {{ include "glovebox.name" (list . "host") }}-{{ .Release.Namespace }}
      terminationGracePeriodSeconds: {{ .Values.hosts.drainSeconds }}
      nodeSelector: {{ toJson .Values.hosts.nodeSelector }}
      tolerations: {{ toJson .Values.hosts.tolerations }}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  {{- include "glovebox.selector" $role | nindent 18 }}
      containers:
        - name: holder
          {{- include "glovebox.image" $role | nindent 10 }}
          args: [fleet, hold, $(NODE), "[$(NODE_IP)]:{{ .Values.hosts.port }}"]
          env:
            - name: NODE
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: NODE_IP
              valueFrom: {fieldRef: {fieldPath: status.hostIP}}
          {{- include "glovebox.unprivilegedContainer" . | nindent 10 }}
          resources:
            requests: {cpu: 10m, memory: 64Mi}
          volumeMounts:
            - {name: keys, mountPath: /etc/glovebox/fleet, readOnly: true}
      volumes:
        {{- include "glovebox.keys" $role | nindent 8 }}
---
# One host empties at a time.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "glovebox.metadata" $role | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "glovebox.selector" $role | nindent 6 }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "glovebox.metadata" $role | nindent 2 }}
imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
---
# The chart's only right in Kubernetes: a holder reads whether its node is cordoned.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $everywhere }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $everywhere }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $everywhere }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "glovebox.name" $role }}, namespace: {{ quote .Release.Namespace }}}
