proxy_sources += files('admin.c', 'metrics.c', 'status.c')
proxy_sources += custom_target(
  'page',
  input: ['status.html', 'status.css', 'status.js'],
  output: 'page.c',
  command: [embed, '@INPUT@'],
  capture: true,
)
