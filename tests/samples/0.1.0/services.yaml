version: 1
services:
  versions:
    transport: container
    dispatch_timeout_sec: 30
    transport_config:
      image: sandstep/base
      command: |
        parts='s/.*"input":"([0-9]+)\.([0-9]+)\.([0-9]+)"}$/{"major":\1,"minor":\2,"patch":\3}/p'
        printf '%s\n' "$CONTAINER_STEP_INPUT" | sed -En "$parts" | grep . ||
          { echo "this is not MAJOR.MINOR.PATCH" >&2; exit 1; }

  # It stands for a real shelf of releases: it answers with what it was asked to do, and refuses
  # to publish on the channel "frozen".
  shelf:
    transport: container
    dispatch_timeout_sec: 30
    params:
      channel: "${channel}"
    transport_config:
      image: sandstep/base
      command: |
        case $CONTAINER_STEP_INPUT in
        '{"action":"publish","globals":{"channel":"frozen"'*) echo "the channel is frozen" >&2; exit 1 ;;
        *) printf '%s\n' "$CONTAINER_STEP_INPUT" ;;
        esac
