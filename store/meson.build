store_sources += files(
  'database.c',
  'readers.c',
  'store.c',
  'usage.c',
)
