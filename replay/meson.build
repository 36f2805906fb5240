replay_sources += files('merge.c', 'replay.c', 'resend.c', 'source.c', 'tcp.c', 'totals.c', 'views.c')
