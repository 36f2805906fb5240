transport_link = static_library('transport-link', 'link.c', dependencies: [thrift_layer, cmocka])
foreach name : ['frames', 'http', 'proxy_header', 'sasl', 'wire']
  program = executable(
    'test_transport_' + name,
    'test_' + name + '.c',
    link_with: transport_link,
    dependencies: [thrift_layer, cmocka],
    build_by_default: build_tests,
  )
  test(name, program, suite: 'transport', timeout: 120)
endforeach
