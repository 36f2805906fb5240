thrift_sources += files(
  'channel.c',
  'dialect.c',
  'frames.c',
  'http.c',
  'identity.c',
  'match.c',
  'proxy_header.c',
  'sasl.c',
  'tap.c',
  'wire.c',
)
