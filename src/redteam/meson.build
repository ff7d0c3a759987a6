redteam_sources = files(
  '../gate/dns.c',
  '../secrets/ca.c',
  'canaries.c',
  'guest.c',
  'lab.c',
  'listeners.c',
  'live.c',
  'module.c',
  'poison.c',
  'policy.c',
  'probe.c',
  'requests.c',
  'server.c',
  'site.c',
  'staging.c',
  'verdict.c',
  'world.c',
)
foreach file : ['poisons.yaml', 'prelude.sh', 'probes.yaml']
  redteam_sources += custom_target(input: file, output: '@PLAINNAME@.inc', capture: true,
                                   command: embed)
endforeach
redteam_needs = [http_tls, policy, wire]
