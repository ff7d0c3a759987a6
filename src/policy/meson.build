# The published schema is the one that is enforced.
schema_text = custom_target('schema_text',
  input: meson.project_source_root() / 'docs/config.schema.json',
  output: 'schema_text.c',
  command: [find_program('sh'), '-ec',
            'echo "const unsigned char CONFIG_SCHEMA_TEXT[] = {"; '
            + 'od -An -v -tu1 "$0" | sed "s/[0-9][0-9]*/&,/g"; echo "0};"', '@INPUT@'],
  capture: true)

policy_sources = files(
  'cluster_config.c',
  'config.c',
  'decide.c',
  'decide_boundary.c',
  'decide_caller.c',
  'decide_egress.c',
  'decide_env.c',
  'decide_labels.c',
  'decide_remote.c',
  'decide_terms.c',
  'decide_user_egress.c',
  'describe.c',
  'document.c',
  'egress_rule.c',
  'labels.c',
  'pattern.c',
  'prices.c',
  'read_egress.c',
  'read_rights.c',
  'read_secrets.c',
  'read_source.c',
  'record_config.c',
  'remote_config.c',
  'schema.c',
  'yaml.c',
)
policy_needs = [base, dependency('libpsl'), dependency('yaml-0.1')]
policy = declare_dependency(
  link_with: static_library('policy', policy_sources, schema_text, dependencies: policy_needs),
  dependencies: policy_needs)
