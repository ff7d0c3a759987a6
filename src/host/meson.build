host = declare_dependency(
  link_with: static_library('host', 'firecracker.c', 'identity.c', 'probe.c',
                            dependencies: [policy, template, wire]),
  dependencies: [policy, template, wire])
