rules_rig = static_library('rules_rig', 'model.c', 'rig.c', dependencies: [rules_layer, test_support])
foreach name : ['verdicts', 'honest', 'fence', 'watch', 'engine', 'simulation']
  program = executable(
    'test_rules_' + name,
    'test_' + name + '.c',
    link_with: rules_rig,
    dependencies: [rules_layer, test_support],
    build_by_default: build_tests,
  )
  test(name, program, suite: 'rules', timeout: 180)
endforeach
