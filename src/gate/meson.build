gate_sources = files(
  'ask.c',
  'body_filter.c',
  'connection.c',
  'dns.c',
  'inject.c',
  'inspect.c',
  'listener.c',
  'names.c',
  'opening.c',
  'packet.c',
  'pass_through.c',
  'path.c',
  'refuse.c',
  'reply.c',
  'request.c',
  'scrub.c',
  'terminate.c',
  'upload.c',
  'websocket.c',
)
gate_needs = [wire, http_tls, call_filter, dependency('zlib')]
gate = declare_dependency(
  link_with: static_library('gate', gate_sources, dependencies: gate_needs),
  dependencies: gate_needs)
gate_main = files('main.c')
