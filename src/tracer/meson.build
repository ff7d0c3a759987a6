tracer_sources = files(
  'call_log.c',
  'confine.c',
  'feed.c',
  'gvisor.c',
  'kernel.c',
  'lineage.c',
  'outbox.c',
  'protobuf.c',
  'source.c',
)
tracer = declare_dependency(
  link_with: static_library('tracer', tracer_sources, ring_sources,
                            dependencies: [wire, call_filter]),
  dependencies: [wire, call_filter])
tracer_main = files('main.c')

disk_needs = [tracer, dependency('ext2fs', include_type: 'system')]
disk_reader = declare_dependency(
  link_with: static_library('disk_reader', 'disk.c', dependencies: disk_needs),
  dependencies: disk_needs)
changes_main = files('changes_main.c')
