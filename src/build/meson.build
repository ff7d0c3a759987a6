# Each tool becomes a list of byte values, for an array's initialiser.
tools = []
foreach path : ['tools/fetch_image.py', 'tools/pack_image.py', 'tools/select_files.py',
                '../../templates/base/files/etc/sudoers.d/user']
  tools += custom_target(input: path, output: '@PLAINNAME@.inc', capture: true,
    command: ['sh', '-c', 'od -An -v -td1 "$0" | sed "s/[0-9][0-9]*/&,/g"', '@INPUT@'])
endforeach

# The command line reads Dockerfiles with this, and needs none of the rest.
dockerfile = declare_dependency(
  link_with: static_library('dockerfile', 'dockerfile.c', 'dockerfile_text.c', 'expand.c',
    dependencies: base),
  dependencies: base)

build = declare_dependency(
  link_with: static_library('build',
    'build.c',
    'cache.c',
    'image.c',
    'job.c',
    'selection.c',
    'steps.c',
    'templates.c',
    'uploads.c',
    'workshop.c',
    tools,
    dependencies: [sandbox, dockerfile, http]),
  dependencies: [sandbox, dockerfile, http])
