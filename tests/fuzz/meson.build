# fuzz_NAME.c, and what it links. Each has sample inputs in seeds/NAME/. With -Dfuzz=true they are
# libFuzzer programs; otherwise they run as tests, on their seeds and on mutations of them.
fuzz_targets = {
  'config': [policy],
  'disk': [disk_reader],
  'dockerfile': [dockerfile],
  'envelope': [http],
  'e2b_control': [api],
  'host': [policy],
  'firecracker': [engine],
  'frame': [wire],
  'http': [http],
  'id_token': [secrets],
  'isolate': [isolate],
  'issuer_reply': [secrets],
  'dns': [gate],
  'opening': [gate],
  'packet': [gate],
  'path': [gate],
  'record': [record],
  'prices': [policy],
  'scrub': [gate],
  'manifest': [engine],
  'mcp': [wire],
  'multipart': [http],
  'tar': [wire],
  'trace': [tracer],
  'tree': [wire],
  'units': [base],
  'volume': [wire],
}

foreach name, needs : fuzz_targets
  source = 'fuzz_' + name + '.c'
  if get_option('fuzz')
    executable('fuzz_' + name, source, dependencies: needs, link_args: '-fsanitize=fuzzer')
  else
    test('fuzz_' + name, executable('fuzz_' + name, source, 'replay.c', dependencies: needs),
         args: meson.current_source_dir() / 'seeds' / name,
         timeout: 120, env: {'G_SLICE': 'always-malloc'})
  endif
endforeach
