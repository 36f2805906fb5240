proxy_sources += files('cluster.c', 'discovery.c', 'election.c', 'keeper.c', 'roster.c', 'secret.c', 'znode.c')
