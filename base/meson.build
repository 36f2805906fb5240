base_sources += files(
  'address.c',
  'endpoint.c',
  'log.c',
  'spool.c',
  'text.c',
  'time.c',
)
embed = find_program('embed.sh')
