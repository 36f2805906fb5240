net_sources += files(
  'client.c',
  'connection.c',
  'dial.c',
  'host.c',
  'job.c',
  'listener.c',
  'loop.c',
  'outbox.c',
  'socket.c',
  'timer.c',
)
