thrift_sources += files(
  'arguments.c',
  'bridge.c',
  'call.c',
  'check.c',
  'edit.c',
  'method.c',
  'name.c',
  'parameters.c',
  'partitions.c',
  'reply.c',
  'table.c',
)
