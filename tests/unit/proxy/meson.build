foreach name : ['outbox', 'tls']
  program = executable(
    'test_proxy_' + name,
    'test_' + name + '.c',
    dependencies: [proxy_layer, cmocka],
    build_by_default: build_tests,
  )
  test(name, program, suite: 'proxy', timeout: 120)
endforeach
