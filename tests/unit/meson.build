# test_NAME.c, and what it links.
unit_tests = {
  'config': [policy],
  'decide': [policy],
  'dockerfile': [dockerfile],
  'egress_rules': [policy],
  'egress': [egress],
  'firecracker': [engine],
  'gate': [gate],
  'host': [base],
  'isolate': [isolate],
  'layers': [glib],
  'ledger': [egress],
  'manifest': [engine],
  'matching': [policy],
  'never_gains': [policy],
  'people': [policy],
  'placement': [cluster],
  'record': [record],
  'remote': [policy],
  'runsc': [wire],
  'save_watch': [base, declare_dependency(sources: '../../src/launcher/save_watch.c')],
  'steps': [sandbox, tracer],
  'tail': [record],
  'upkeep': [policy, record],
  'verify': [record],
  'store': [store],
  'base': [base],
  'http': [http],
  'secrets': [secrets],
  'tls': [secrets],
  'tree': [wire],
  'usage': [sandbox],
  'wire': [wire],
}

foreach name, needs : unit_tests
  test(name, executable('test_' + name, 'test_' + name + '.c', dependencies: needs),
       protocol: 'tap', timeout: 120,
       env: {'G_SLICE': 'always-malloc', 'G_TEST_SRCDIR': meson.current_source_dir()})
endforeach

# For tests/e2e/test_http_differential.py.
executable('http_probe', 'http_probe.c', dependencies: http)
