audit_sources += files('page.c')
audit_sources += custom_target(
  'style',
  input: 'report.css',
  output: 'style.c',
  command: [embed, '@INPUT@'],
  capture: true,
)
