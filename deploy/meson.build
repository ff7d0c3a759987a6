# What `meson install` adds to the programs. None of it names the prefix, so scripts/package can move it.
top = meson.project_source_root()

install_symlink('fumehood', pointing_to: '..' / private_dir / 'bin/fumehood', install_dir: 'bin')
install_data('systemd/fumehood.service', install_dir: 'lib/systemd/system')
install_subdir('nomad', install_dir: 'share/fumehood')
install_data(top / 'README.md', top / 'CONTRIBUTING.md', top / 'LICENSE', install_dir: 'share/doc/fumehood')
install_subdir(top / 'docs', install_dir: 'share/doc/fumehood')

# What fills the cache, under a checkout's names: those are part of the cache's keys.
install_symlink('build', pointing_to: 'bin', install_dir: private_dir)
install_subdir(top / 'templates', install_dir: private_dir)
install_subdir(top / 'scripts/lib', install_dir: private_dir / 'scripts', exclude_directories: 'kvm-host')
install_subdir(top / 'src/isolate', install_dir: private_dir / 'src')
install_data(top / 'scripts/setup', install_dir: private_dir / 'scripts')
install_data(top / 'src/sandbox/runners/runner.py', install_dir: private_dir / 'src/sandbox/runners')
install_data(top / 'tests/node/requirements.txt', install_dir: private_dir / 'tests/node')

write_manual = executable('write_manual', 'manual/completions.c', 'manual/help.c', 'manual/main.c',
                          'manual/pages.c', dependencies: glib)
custom_target('manual', command: [write_manual, cli, '@OUTDIR@'], install: true,
              output: ['man1', 'fumehood.bash', '_fumehood', 'fumehood.fish'],
              install_dir: ['share/man', 'share/bash-completion/completions', 'share/zsh/site-functions',
                            'share/fish/vendor_completions.d'])
