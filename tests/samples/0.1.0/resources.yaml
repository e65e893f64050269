version: 1
resources:
  records:
    provider: local
    config:
      path: records
      retention_policies:
        audit-30d: 30d
