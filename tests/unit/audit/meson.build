foreach name : ['chain', 'json', 'spool']
  program = executable(
    'test_audit_' + name,
    'test_' + name + '.c',
    dependencies: [audit_layer, cmocka],
    build_by_default: build_tests,
  )
  test(name, program, suite: 'audit', timeout: 120)
endforeach
