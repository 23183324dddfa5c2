# Runs the agent on each node. Push the image from build-image to your registry, and name it below.
apiVersion: v1
kind: Namespace
metadata:
  name: safeprof
  labels:
    # The stricter levels forbid hostPID and added capabilities.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: safeprof
  namespace: safeprof
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: safeprof}
  template:
    metadata:
      labels: {app.kubernetes.io/name: safeprof}
    spec:
      # The agent takes the names of pods from the node's files, and never calls the API.
      automountServiceAccountToken: false
      enableServiceLinks: false
      hostPID: true
      nodeSelector: {kubernetes.io/os: linux}
      tolerations: [{operator: Exists}]
      containers:
        - name: agent
          image: safeprof
          imagePullPolicy: IfNotPresent
          args:
            - agent
            - --store=/var/lib/safeprof/store
            - --label=host=$(NODE_NAME)
            - --metrics=0.0.0.0:9464
            # - --push=https://pyroscope.example
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: SAFEPROF_PUSH_CREDENTIALS
              valueFrom: {secretKeyRef: {name: safeprof, key: credentials, optional: true}}
          ports: [{name: metrics, containerPort: 9464}]
          resources:
            requests: {cpu: 10m, memory: 128Mi}
            limits: {memory: 1Gi}
          securityContext:
            # Kubernetes gives capabilities to no other user.
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            # The default profiles hide the maps and files of processes outside the container.
            appArmorProfile: {type: Unconfined}
            seLinuxOptions: {type: spc_t}
            capabilities:
              drop: [ALL]
              add:
                # To sample. Add SYS_ADMIN if the node's kernel.perf_event_paranoid is above 2.
                - PERFMON
                - BPF
                - IPC_LOCK
                # To name functions.
                - SYSLOG
                - SYS_PTRACE
                - DAC_READ_SEARCH
                - CHECKPOINT_RESTORE
                # To run the worker and the sender as other users, and to end them.
                - SETUID
                - SETGID
                - KILL
          volumeMounts:
            - {name: store, mountPath: /var/lib/safeprof/store}
            - {name: policy, mountPath: /etc/safeprof, readOnly: true}
            - {name: journal, mountPath: /run}
            - {name: audit, mountPath: /var/log/safeprof}
      volumes:
        - {name: store, hostPath: {path: /var/lib/safeprof/node-store, type: DirectoryOrCreate}}
        - {name: policy, hostPath: {path: /etc/safeprof, type: DirectoryOrCreate}}
        - {name: audit, hostPath: {path: /var/log/safeprof, type: DirectoryOrCreate}}
        - {name: journal, emptyDir: {}}
