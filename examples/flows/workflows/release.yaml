workflow: release
description: Stages a version, and publishes it if it is approved in time. Otherwise it is unstaged.
params:
  version: "${version}"
  deadline: "${deadline}"
  channel: stable
result: outcome
steps:
  stage:
    target: {kind: workflow, workflow: stage_release}
    params: {version: "${version}", channel: "${channel}"}
  publish: {service: shelf, action: publish}
  unstage: {service: shelf, action: unstage}
flow:
  - name: stage
    op: stage
    output: staged
    then: approval
  - name: approval
    wait_for:
      signal: decision
      timeout_sec: 604800
      timeout_until: deadline
      on_timeout: withdraw
    output: decision
    on_result:
      - when: exists(output.approved) and output.approved == true
        then: publish
      - default: withdraw
  - name: publish
    op: publish
    input: staged
    output: outcome
    on_failure: undo
    then: done
  - name: undo
    op: unstage
    input: {version: staged, because: error.cause_code}
    output: outcome
    then: done
  - name: withdraw
    op: unstage
    input: {version: staged}
    then: not_approved
  - name: not_approved
    terminal: true
    reason: it was not approved in time
  - name: done
    terminal: true
on_complete:
  resource: records
  path: release/${request_id}.json
  retention_policy: audit-30d
