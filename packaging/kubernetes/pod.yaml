# A worker, and beside it a runner that starts sandboxes inside its own container.
# It needs Kubernetes 1.30 or later. docs/kubernetes.md says how to use it, and what was tested.
apiVersion: v1
kind: Pod
metadata:
  name: sandstep-worker
spec:
  automountServiceAccountToken: false
  enableServiceLinks: false
  # A pull, a fetch, the longest step and its push.
  terminationGracePeriodSeconds: 5400

  initContainers:
    - name: runner
      # This makes it a sidecar: it is ready before the worker starts, and stops after the worker.
      restartPolicy: Always
      image: registry.example.com/sandstep-runner:0.1.0
      args:
        - --backend=native
        - --delegate-cgroup
        - --policy=/etc/sandstep/policy.toml
        - --socket=/run/sandstep/runner.sock
        - --socket-group=2000
        - --state-dir=/var/lib/sandstep
        # Health and metrics only. Whoever can reach the pod can read them, with the teams' names.
        - --metrics-listen=0.0.0.0:9464
      ports:
        - name: metrics
          containerPort: 9464
      env:
        - name: DOCKER_CONFIG # Image pulls use the secret's `config.json`, if it has one.
          value: /etc/sandstep
      securityContext:
        runAsUser: 0
        runAsGroup: 0
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities:
          drop: [ALL]
          add:
            - SYS_ADMIN # Namespaces, mounts and the device filter.
            - NET_ADMIN # A sandbox's loopback, and the redirection of its egress.
            - SETUID # A step runs as another user,
            - SETGID # in another group,
            - SETPCAP # and with an empty bounding set.
            - CHOWN # The workspace goes to the step's user, and the socket to the worker's group.
            - DAC_OVERRIDE # The runner reads and deletes the step's files.
            - FOWNER # It also changes their modes.
            - KILL # It kills the step's processes.
            - SYS_PTRACE # It reads a sandbox's namespaces and open files in /proc.
            - SYS_CHROOT # It enters a sandbox's mounts to attach the checkout.
        # A runtime's default profiles refuse pivot_root and keyctl (seccomp), and mount (AppArmor).
        # Each step still gets Sandstep's own seccomp profile.
        seccompProfile:
          type: Unconfined
        appArmorProfile:
          type: Unconfined
      # These cover the runner and all of its steps together. Set `running_jobs` to fit.
      resources:
        requests:
          cpu: "1"
          memory: 4Gi
        limits:
          memory: 4Gi
      startupProbe:
        exec:
          command: [sandstep, jobs, --socket=/run/sandstep/runner.sock, --limit=1]
        periodSeconds: 2
        timeoutSeconds: 10
        failureThreshold: 60
      readinessProbe:
        httpGet:
          path: /health
          port: metrics
        timeoutSeconds: 10
      volumeMounts:
        - name: config
          mountPath: /etc/sandstep
          readOnly: true
        - name: socket
          mountPath: /run/sandstep
        - name: state
          mountPath: /var/lib/sandstep
        - name: tmp
          mountPath: /tmp

  containers:
    # Put your own image and command here. This one waits for `kubectl exec`.
    - name: worker
      image: registry.example.com/sandstep-runner:0.1.0
      command: [sh, -c, "trap exit TERM; sleep infinity & wait"]
      securityContext:
        runAsUser: 1000
        runAsGroup: 2000
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities:
          drop: [ALL]
        seccompProfile:
          type: RuntimeDefault
      volumeMounts:
        # Read-only, so that it cannot put a socket of its own in the runner's place.
        - name: socket
          mountPath: /run/sandstep
          readOnly: true

  volumes:
    # `policy.toml`, and the files that it names.
    - name: config
      secret:
        secretName: sandstep
        defaultMode: 256 # 0400
    - name: socket
      emptyDir: {}
    # The container's own file system cannot hold an overlay's upper directory. To keep the audit
    # log and unpushed patches beyond the pod's life, use a persistent volume with ext4 or XFS.
    - name: state
      emptyDir: {}
    - name: tmp
      emptyDir: {}
