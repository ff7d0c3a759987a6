base_sources = files(
  'address.c',
  'capture.c',
  'cursor.c',
  'error.c',
  'fd.c',
  'fields.c',
  'home.c',
  'host.c',
  'random.c',
  'shape.c',
  'stream.c',
  'text.c',
  'units.c',
  'wait.c',
)
source_root = include_directories('..')
base_needs = [glib, jansson, threads]
base = declare_dependency(
  link_with: static_library('base', base_sources, include_directories: source_root,
                            dependencies: base_needs),
  include_directories: source_root,
  dependencies: base_needs)

# Apart, as init and the server do without libseccomp.
call_filter = declare_dependency(
  link_with: static_library('call_filter', 'call_filter.c', 'confine.c',
                            dependencies: [base, seccomp]),
  dependencies: [base, seccomp])
