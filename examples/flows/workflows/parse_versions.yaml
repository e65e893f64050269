workflow: parse_versions
description: Parses version numbers side by side. One that is malformed leaves an error in its place.
input_schema:
  type: object
  required: [versions]
  properties:
    versions: {type: array, items: {type: string}}
result: parse_all.parsed
steps:
  parse:
    service: versions
    action: parse
    output_schema: {type: object, required: [major, minor, patch]}
flow:
  - name: parse_all
    op: parse
    input: versions
    for_each: input
    as: version
    parallel: true
    max_concurrency: 4
    on_iteration_fail: collect
    output: parsed
    then: done
  - name: done
    terminal: true
