wire_sources = files(
  'frame.c',
  'isolate.c',
  'lacked_calls.c',
  'launch.c',
  'mcp.c',
  'message.c',
  'network.c',
  'runsc.c',
  'steps.c',
  'tar.c',
  'tree.c',
  'tree_directory.c',
  'tree_git.c',
  'tree_guard.c',
  'tree_stream.c',
  'tree_walk.c',
  'volume.c',
)
wire = declare_dependency(
  link_with: static_library('wire', wire_sources, dependencies: base),
  dependencies: base)
