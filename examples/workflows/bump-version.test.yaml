# A test of bump-version.json, which needs no container:
#   sandstep run bump-version.json --stub bump-version.test.yaml
version: 1
input: {version: 1.4.2, part: major}
nodes:
  bump: {result: {version: 2.0.0, breaking: true}}
expect:
  result: {tag: v2.0.0-rc.1, channel: preview}
  path: [bump, isBreaking, candidate]
