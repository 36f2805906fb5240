foreach name : ['decoder', 'names', 'text', 'views', 'edit', 'reference']
  program = executable(
    'test_thrift_' + name,
    'test_' + name + '.c',
    dependencies: name == 'reference' ? [test_support, thrift_c_glib] : [test_support],
    build_by_default: build_tests,
  )
  test(name, program, suite: 'thrift', timeout: 120)
endforeach
