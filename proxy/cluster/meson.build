proxy_sources += files(
  'batch.c',
  'cluster.c',
  'discovery.c',
  'election.c',
  'journal.c',
  'roster.c',
  'tree.c',
  'zk_session.c',
  'znode.c',
)
