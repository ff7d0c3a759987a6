record_sources = files(
  'activities.c',
  'browser.c',
  'chain.c',
  'checkpoint.c',
  'event.c',
  'evidence.c',
  'files.c',
  'filter.c',
  'glance.c',
  'index.c',
  'line.c',
  'otlp.c',
  'prune.c',
  'read.c',
  'report.c',
  'self_test.c',
  'signer.c',
  'spare_room.c',
  'steps.c',
  'table.c',
  'tail.c',
  'traffic.c',
  'upkeep.c',
  'verify.c',
  'walk.c',
)
report_page = custom_target(input: 'report.html', output: '@PLAINNAME@.inc', capture: true,
                            command: embed)
record_needs = [http_tls, dependency('sqlite3', version: '>= 3.37')]
record = declare_dependency(
  link_with: static_library('record', record_sources, report_page, dependencies: record_needs),
  dependencies: record_needs)
