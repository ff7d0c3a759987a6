# Programs that only tests use. A test puts them beside a copy of the real ones.
if get_option('fuzz')
  subdir_done()
endif

executable('hostile_gate', 'hostile_gate.c', gate_main, dependencies: gate,
           link_args: '-Wl,--wrap=message_send')
executable('hostile_init', 'hostile_init.c', objects: init_program.extract_all_objects(recursive: false),
           dependencies: init_needs, include_directories: source_root, c_args: '-fno-sanitize=all',
           link_args: ['-static-pie', '-Wl,--no-fatal-warnings', '-fno-sanitize=all',
                       '-Wl,--strip-debug', '-Wl,--wrap=frame_receive_json'])
executable('hostile_isolate', 'hostile_isolate.c', dependencies: wire)
executable('hostile_volume', 'hostile_volume.c')
shared_module('heap_gauge', 'heap_gauge.c', name_prefix: '', dependencies: threads)
shared_module('stepper', 'stepper.c', name_prefix: '')

# For scripts/test-races. GLib is linked in whole, so that its calls to its own locks are wrapped too.
race_links = ['-Wl,--whole-archive', '-l:libglib-2.0.a', '-Wl,--no-whole-archive']
foreach name : [
  'g_array_append_vals', 'g_atomic_ref_count_dec', 'g_cond_wait', 'g_hash_table_add',
  'g_hash_table_contains', 'g_hash_table_insert', 'g_hash_table_iter_init', 'g_hash_table_lookup',
  'g_hash_table_remove', 'g_hash_table_replace', 'g_hash_table_size', 'g_hash_table_steal',
  'g_mutex_lock', 'g_mutex_unlock', 'g_ptr_array_add', 'g_ptr_array_remove',
  'g_ptr_array_remove_fast', 'g_queue_pop_head', 'g_queue_push_head', 'g_queue_push_tail',
  'json_array_append_new', 'json_array_get', 'json_deep_copy', 'json_delete', 'json_object_del',
  'json_object_get', 'json_object_set_new', 'json_object_update',
]
  race_links += '-Wl,--wrap=' + name
endforeach
race_glue = declare_dependency(sources: 'race_glue.c', link_args: race_links,
                               dependencies: dependency('glib-2.0', static: true))
executable('race_canary', 'race_canary.c', dependencies: [race_glue, base], build_by_default: false)
executable('race_server', objects: server_program.extract_all_objects(recursive: false),
           dependencies: [race_glue, api], build_by_default: false)
