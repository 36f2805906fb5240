test_support = declare_dependency(
  link_with: static_library('test_support', 'support/builders.c', dependencies: [thrift_layer, cmocka]),
  dependencies: [thrift_layer, cmocka],
)

# A suite is a folder. Each row has its test_NAME.c files, its other sources, and the layer that it tests.
suites = {
  'thrift': [['decoder', 'edit', 'names', 'partitions', 'reference', 'text', 'views'], [], [thrift_layer, thrift_c_glib]],
  'transport': [['frames', 'http', 'proxy_header', 'sasl', 'wire'], ['transport/link.c'], thrift_layer],
  'rules': [
    ['clients', 'engine', 'fence', 'honest', 'simulation', 'storm', 'throttle', 'verdicts', 'watch'],
    ['rules/model.c', 'rules/rig.c'],
    rules_layer,
  ],
  'audit': [['chain', 'json', 'spool'], [], audit_layer],
  'store': [['database'], ['rules/model.c', 'rules/rig.c'], store_layer],
  'replay': [['observer', 'segment', 'tcp'], [], replay_layer],
  'net': [['client', 'tls'], [], net_layer],
  'proxy': [['journal', 'outbox', 'znode'], [], proxy_layer],
  'cli': [['load', 'value'], [], cli_layer],
}
foreach suite, row : suites
  libraries = [row[2], test_support]
  helpers = row[1].length() > 0 ? [static_library('test_' + suite, row[1], dependencies: libraries)] : []
  foreach name : row[0]
    program = executable(
      'test_@0@_@1@'.format(suite, name),
      suite / 'test_' + name + '.c',
      link_with: helpers,
      dependencies: libraries,
      build_by_default: build_tests,
    )
    test(name, program, suite: suite, timeout: 180)
  endforeach
endforeach
