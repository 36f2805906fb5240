foreach name : ['load', 'value']
  program = executable(
    'test_cli_' + name,
    'test_' + name + '.c',
    dependencies: [cli_layer, cmocka],
    build_by_default: build_tests,
  )
  test(name, program, suite: 'cli', timeout: 120)
endforeach
