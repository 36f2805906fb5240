foreach name : ['observer', 'segment', 'tcp']
  program = executable(
    'test_replay_' + name,
    'test_' + name + '.c',
    dependencies: [replay_layer, test_support],
    build_by_default: build_tests,
  )
  test(name, program, suite: 'replay', timeout: 120)
endforeach
