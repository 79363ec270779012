{{- $role := list . "host" }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "glovebox.metadata" $role | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "glovebox.selector" $role | nindent 6 }}
  template:
    metadata:
      {{- include "glovebox.podMetadata" $role | nindent 6 }}
    spec:
      serviceAccountName: {{ include "glovebox.name" $role }}
      # VMs and gateways outlive this pod, so they use none of its namespaces and none of its cgroups.
      hostPID: true
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      enableServiceLinks: false
      priorityClassName: {{ include "glovebox.name" $role }}-{{ .Release.Namespace }}
      terminationGracePeriodSeconds: 60
      securityContext: {runAsUser: 0, runAsGroup: 0}
      nodeSelector: {{ toJson .Values.hosts.nodeSelector }}
      tolerations: {{ toJson .Values.hosts.tolerations }}
      initContainers:
        - name: assets
          {{- include "glovebox.image" $role | nindent 10 }}
          args: [setup, --from=/usr/share/glovebox/assets]
          volumeMounts:
            - {name: node, mountPath: /var/lib/glovebox}
      containers:
        - name: host
          args: [serve, "--name=$(NODE)", "--advertise=[$(POD_IP)]:{{ .Values.hosts.port }}"]
          {{- include "glovebox.member" $role | nindent 10 }}
            - name: NODE
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            {{- range .Values.hosts.env }}
            - {{ toJson . }}
            {{- end }}
          securityContext: {privileged: true}
          resources: {{ toJson .Values.hosts.resources }}
          ports:
            - {name: fleet, containerPort: {{ .Values.hosts.port }}}
            - {name: metrics, containerPort: {{ .Values.metrics.port }}}
          volumeMounts:
            {{- include "glovebox.mounts" $role | nindent 12 }}
            - {name: node, mountPath: /var/lib/glovebox}
            - {name: uids, mountPath: /run/glovebox-uids}
      volumes:
        {{- include "glovebox.volumes" $role | nindent 8 }}
        - name: node
          hostPath: {path: {{ quote .Values.hosts.directory }}, type: DirectoryOrCreate}
        - name: uids
          hostPath: {path: /run/glovebox-uids, type: DirectoryOrCreate}
---
# No other work displaces a host, or its holder.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ include "glovebox.name" $role }}-{{ .Release.Namespace }}
value: 1000000
