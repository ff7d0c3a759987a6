isolate_scripts = []
foreach name : ['fetch', 'inspect', 'main', 'url', 'web']
  isolate_scripts += custom_target(name + '.js', input: 'js' / name + '.js',
                                   output: name + '.js.inc', command: embed, capture: true)
endforeach

isolate_sources = files(
  'confine.c',
  'fetch.c',
  'javascript.c',
  'js_host.c',
  'python.c',
  'quickjs.c',
  'runtime.c',
  'server.c',
  'snapshot.c',
  'wasm.c',
)
isolate_needs = [wire, http_tls, call_filter, cc.find_library('dl')]
isolate = declare_dependency(
  link_with: static_library('isolate', isolate_sources, isolate_scripts,
                            dependencies: isolate_needs),
  dependencies: isolate_needs)
isolate_main = files('main.c')
