proxy_sources += files('config.c', 'pool.c')
