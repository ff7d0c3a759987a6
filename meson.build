project('fumehood', 'c',
  version: '0.3.0',
  license: 'Apache-2.0',
  meson_version: '>= 0.61',
  default_options: ['c_std=gnu17', 'warning_level=2', 'werror=true', 'b_pie=true',
                    'buildtype=debugoptimized'])

cc = meson.get_compiler('c')

add_project_arguments(
  '-D_GNU_SOURCE',
  '-DFUMEHOOD_VERSION="@0@"'.format(meson.project_version()),
  '-DGLIB_VERSION_MIN_REQUIRED=GLIB_VERSION_2_72',
  '-DGLIB_VERSION_MAX_ALLOWED=GLIB_VERSION_2_72',
  cc.get_supported_arguments(
    '-Wshadow', '-Wformat=2', '-Wvla', '-Walloca', '-Wstrict-prototypes', '-Wmissing-prototypes',
    '-Wimplicit-fallthrough', '-Wno-missing-field-initializers',
    '-fstack-protector-strong', '-fstack-clash-protection', '-fcf-protection=full',
    '-ftrivial-auto-var-init=zero', '-fno-strict-aliasing', '-fno-delete-null-pointer-checks',
    '-ffunction-sections', '-fdata-sections'),
  language: 'c')
add_project_link_arguments('-Wl,-z,relro,-z,now,-z,noexecstack,--gc-sections', language: 'c')

sanitized = get_option('b_sanitize') != 'none'
if sanitized
  add_project_arguments('-fno-sanitize-recover=all', language: 'c')
elif get_option('optimization') != '0'
  add_project_arguments('-U_FORTIFY_SOURCE', '-D_FORTIFY_SOURCE=2', language: 'c')
endif
if get_option('fuzz')
  add_project_arguments('-fsanitize=fuzzer-no-link', language: 'c')
endif

glib = dependency('glib-2.0', version: '>= 2.72', include_type: 'system')
jansson = dependency('jansson', version: '>= 2.13')
openssl = dependency('openssl', version: '>= 3.0')
seccomp = dependency('libseccomp')
threads = dependency('threads')

# Turns a file into a list of byte values, for the initialiser of an array of uint8_t.
embed = ['sh', '-c', 'od -An -v -tu1 "$0" | sed "s/[0-9][0-9]*/&,/g"', '@INPUT@']

# Lowest layer first: a folder may use only those above it in this list. test_layers checks that.
subdir('src/base')
subdir('src/http')
subdir('src/sensor')
subdir('src/wire')
subdir('src/store')
subdir('src/record')
subdir('src/policy')
subdir('src/secrets')
subdir('src/egress')
subdir('src/template')
subdir('src/host')
subdir('src/engine')
subdir('src/sandbox')
subdir('src/build')
subdir('src/cluster')
subdir('src/api')
subdir('src/server')
subdir('src/gate')
subdir('src/remote')
subdir('src/init')
subdir('src/volume')
subdir('src/isolate')
subdir('src/launcher')
subdir('src/tracer')
subdir('src/redteam')
subdir('src/cli')

# Programs are declared here so that they land side by side, which is how they find each other.
private_dir = 'lib/fumehood'
installed = {'install': true, 'install_dir': private_dir / 'bin'}
cli = executable('fumehood', cli_sources, dependencies: cli_needs, kwargs: installed)
shared_module('fumehood-audit', cli_audit_sources, dependencies: record, name_prefix: '', kwargs: installed)
shared_module('fumehood-redteam', redteam_sources, dependencies: redteam_needs, name_prefix: '', kwargs: installed)
shared_module('fumehood-tls', cli_tls_sources, dependencies: http_tls, name_prefix: '', kwargs: installed)
executable('fumehood-changes', changes_main, dependencies: disk_reader, kwargs: installed)
executable('fumehood-gate', gate_main, dependencies: gate, kwargs: installed)
init_program = executable('fumehood-init', init_sources, base_sources, wire_sources, sensor_sources, ring_sources,
           dependencies: init_needs, kwargs: installed,
           include_directories: source_root, c_args: '-fno-sanitize=all',
           link_args: ['-static-pie', '-Wl,--no-fatal-warnings', '-fno-sanitize=all', '-Wl,--strip-debug',
                       '-Wl,--wrap=_dl_get_origin'])
executable('fumehood-isolate', isolate_main, dependencies: isolate, kwargs: installed)
executable('fumehood-launcher', launcher_sources, sensor_sources, dependencies: launcher_needs, kwargs: installed)
executable('fumehood-remote', remote_main, dependencies: remote, kwargs: installed)
server_program = executable('fumehood-server', server_main, dependencies: api, kwargs: installed)
executable('fumehood-tracer', tracer_main, dependencies: tracer, kwargs: installed)
executable('fumehood-volume', volume_sources, dependencies: volume_needs, kwargs: installed)

subdir('deploy')
subdir('tests/faults')
subdir('tests/unit')
subdir('tests/fuzz')

# Benchmarks build these themselves.
executable('cold_init', 'bench/cold_init.c', build_by_default: false)
executable('isolate_probe', 'bench/isolate_probe.c', dependencies: isolate, build_by_default: false)
