audit_sources += files(
  'capture.c',
  'note.c',
  'segment.c',
)
