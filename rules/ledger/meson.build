rules_sources += files(
  'change.c',
  'coder.c',
  'encoding.c',
  'history.c',
  'ledger.c',
  'lineage.c',
  'state.c',
  'trail.c',
  'watch.c',
)
