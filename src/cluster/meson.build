cluster = declare_dependency(
  link_with: static_library('cluster',
    'forward.c',
    'links.c',
    'members.c',
    'origin.c',
    'placement.c',
    'status.c',
    'survey.c',
    'tunnel.c',
    'watch.c',
    dependencies: [sandbox, http_tls]),
  dependencies: [sandbox, http_tls])
