engine_sources = files(
  'adapter.c',
  'engine.c',
  'firecracker.c',
  'guest.c',
  'hold.c',
  'machine.c',
  'manifest.c',
  'microvm.c',
  'observe.c',
  'qmp.c',
  'restore.c',
  'save.c',
  'saved_folder.c',
  'vmm.c',
  'volumes.c',
  'worker.c',
)
engine = declare_dependency(
  link_with: static_library('engine', engine_sources, dependencies: [http, template, wire, openssl]),
  dependencies: [http, template, wire, openssl])
