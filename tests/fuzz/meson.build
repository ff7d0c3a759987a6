# For targets that play one of the server's peers.
replaced = ['chain_append', 'chain_count', 'dial', 'frame_send', 'frame_send_json', 'machine_connect',
            'machine_dial', 'machine_keep_spare', 'resolver_find', 'sandbox_end']
stand_ins = declare_dependency(sources: 'stand_ins.c', dependencies: sandbox,
                               link_args: '-Wl,--wrap=' + ',--wrap='.join(replaced))

# fuzz_NAME.c, and what it links. Each has sample inputs in seeds/NAME/. With -Dfuzz=true they are
# libFuzzer programs; otherwise replay.c drives them.
fuzz_targets = {
  'changes': [stand_ins],
  'config': [policy],
  'disk': [disk_reader],
  'dockerfile': [dockerfile],
  'envelope': [http],
  'e2b_control': [api],
  'exit_mark': [remote],
  'host': [policy],
  'firecracker': [engine],
  'frame': [wire],
  'http': [http],
  'id_token': [secrets],
  'init': [stand_ins],
  'isolate': [isolate],
  'issuer_reply': [secrets],
  'keeper': [stand_ins],
  'dns': [gate],
  'opening': [gate],
  'packet': [gate],
  'parcel': [store],
  'path': [gate],
  'peer': [cluster],
  'qmp': [engine],
  'questions': [stand_ins],
  'record': [record],
  'remote': [remote],
  'runsc': [wire],
  'prices': [policy],
  'screen': [stand_ins],
  'scrub': [gate],
  'sightings': [stand_ins],
  'manifest': [engine],
  'mcp': [wire],
  'multipart': [http],
  'tar': [wire],
  'text': [base],
  'trace': [tracer],
  'tree': [wire],
  'units': [base],
  'volume': [wire],
  'worker': [stand_ins],
}

# A fixed seed and count, and no mutations from compared values, since those include addresses.
short_run = 'corpus=$(mktemp -d) && trap "rm -r $corpus" EXIT && "$0" -seed=1 -runs=5000 ' \
  + '-use_cmp=0 -use_memmem=0 -reload=0 -verbosity=0 -artifact_prefix="$0-" "$corpus" "$1"'

foreach name, needs : fuzz_targets
  target = 'fuzz_' + name
  seeds = meson.current_source_dir() / 'seeds' / name
  if get_option('fuzz')
    program = executable(target, target + '.c', dependencies: needs, link_args: '-fsanitize=fuzzer')
    test(target, find_program('sh'), args: ['-c', short_run, program, seeds],
         timeout: 600, env: {'G_SLICE': 'always-malloc'})
  else
    test(target, executable(target, target + '.c', 'replay.c', dependencies: needs), args: seeds,
         timeout: 120, env: {'G_SLICE': 'always-malloc'})
  endif
endforeach
