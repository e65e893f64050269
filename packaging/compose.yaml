# A runner, and beside it a worker that has the runner's socket and not Docker's.
# docs/operating.md says why the runner needs each of its settings.

services:
  runner:
    image: ${SANDSTEP_IMAGE:-localhost/sandstep-runner:latest}
    command:
      - --backend=docker
      - --policy=/etc/sandstep/policy.toml
      - --socket=/run/sandstep/runner.sock
      - --socket-group=${SANDSTEP_CALLERS:-2000}
      - --state-dir=${SANDSTEP_STATE:-/var/lib/sandstep}
    environment:
      DOCKER_CONFIG: /etc/sandstep/docker
    pid: host
    network_mode: host
    read_only: true
    cap_drop: [ALL]
    cap_add: [CHOWN, DAC_OVERRIDE, FOWNER, KILL, SETGID, SETUID, SYS_PTRACE]
    security_opt: [no-new-privileges]
    tmpfs: [/tmp]
    volumes:
      - ${SANDSTEP_DOCKER_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock
      - /sys/fs/cgroup:/sys/fs/cgroup:ro
      - ${SANDSTEP_STATE:-/var/lib/sandstep}:${SANDSTEP_STATE:-/var/lib/sandstep}
      - ${SANDSTEP_CONFIG:-/etc/sandstep}:/etc/sandstep:ro
      - socket:/run/sandstep
    healthcheck:
      test: [CMD, sandstep, jobs, --socket=/run/sandstep/runner.sock, --limit=1]
      interval: 5s
      start_period: 2m
    restart: unless-stopped
    # A pull, a fetch, the longest step and its push.
    stop_grace_period: 90m

  # Put your own image, command and network here. This one waits for `docker-compose exec`.
  worker:
    image: ${SANDSTEP_IMAGE:-localhost/sandstep-runner:latest}
    entrypoint: [sleep, infinity]
    init: true
    user: 1000:${SANDSTEP_CALLERS:-2000}
    network_mode: none
    read_only: true
    cap_drop: [ALL]
    security_opt: [no-new-privileges]
    volumes:
      # Read-only, so that it cannot put a socket of its own in the runner's place.
      - socket:/run/sandstep:ro
    depends_on:
      runner:
        condition: service_healthy

volumes:
  socket:
