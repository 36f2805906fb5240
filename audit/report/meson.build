audit_sources += files(
  'chain.c',
  'excerpt.c',
  'history.c',
  'offenders.c',
  'order.c',
  'prose.c',
  'repair.c',
  'report.c',
  'summary.c',
  'tables.c',
)
