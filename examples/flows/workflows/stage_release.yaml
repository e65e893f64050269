workflow: stage_release
description: Checks a version number, and puts that version on the shelf.
params:
  version: "${version}"
  channel: "${channel}"
result: parsed
steps:
  parse: {service: versions, action: parse}
  stage: {service: shelf, action: stage}
flow:
  - {name: parse, op: parse, input: version, output: parsed, then: stage}
  - {name: stage, op: stage, input: parsed, then: done}
  - {name: done, terminal: true}
