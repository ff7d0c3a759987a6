remote_sources = files(
  'adapter.c',
  'clerk.c',
  'exec.c',
  'exit_mark.c',
  'paths.c',
  'process.c',
  'provider.c',
  'transfer.c',
  'tree_in.c',
  'tree_out.c',
)
remote = declare_dependency(
  link_with: static_library('remote', remote_sources, dependencies: [wire, http_tls, call_filter]),
  dependencies: [wire, http_tls, call_filter])
remote_main = files('main.c')
