audit_sources += files(
  'entry.c',
  'json.c',
  'reader.c',
)
