replay_sources += files('merge.c', 'replay.c', 'resend.c', 'source.c', 'tally.c', 'tcp.c', 'views.c')
