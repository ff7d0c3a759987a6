openapi: 3.1.0
info:
  title: fumehood
  version: 0.3.0
  description: The native API; api.md explains it. A request's unknown field is refused, and null is the same as absent.
    Replies can gain fields and enumerated values.
  license: {name: Apache-2.0, identifier: Apache-2.0}
servers:
- {url: 'http://127.0.0.1:7380'}
security:
- {key: []}
- {key: [], user: []}
paths:
  /health:
    get:
      operationId: health
      summary: Whether requests are taken
      security: []
      responses:
        '200':
          description: Done
          content:
            application/json:
              schema:
                type: object
                properties: {status: {type: string}}
                required: [status]
        default: {$ref: '#/components/responses/Error'}
  /metrics:
    get:
      operationId: metrics
      summary: Metrics for Prometheus
      responses:
        '200': {description: Done, content: {text/plain: {}}}
        default: {$ref: '#/components/responses/Error'}
  /v1/run:
    post:
      operationId: run
      summary: Run a command or code in a fresh sandbox
      parameters:
      - {name: capture, in: query, schema: {type: string}}
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: '#/components/schemas/RunRequest'}}}
      responses:
        '200':
          description: Done
          content: {application/json: {schema: {$ref: '#/components/schemas/Result'}}}
        default: {$ref: '#/components/responses/Error'}
  /v1/sandboxes:
    post:
      operationId: createSandbox
      summary: Start a lasting sandbox
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: '#/components/schemas/SandboxRequest'}}}
      responses:
        '201':
          description: Created
          content: {application/json: {schema: {$ref: '#/components/schemas/Sandbox'}}}
        default: {$ref: '#/components/responses/Error'}
    get:
      operationId: listSandboxes
      summary: List sandboxes
      responses:
        '200':
          description: Done
          content:
            application/json:
              schema:
                type: object
                properties:
                  sandboxes: {type: array, items: {$ref: '#/components/schemas/Sandbox'}}
                  unreachable: {$ref: '#/components/schemas/Unreachable'}
                required: [sandboxes]
        default: {$ref: '#/components/responses/Error'}
  /v1/sandboxes/{id}:
    get:
      operationId: getSandbox
      summary: Describe a sandbox
      parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
      responses:
        '200':
          description: Done
          content: {application/json: {schema: {$ref: '#/components/schemas/Sandbox'}}}
        default: {$ref: '#/components/responses/Error'}
    delete:
      operationId: killSandbox
      summary: End a sandbox
      parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
      responses:
        '204': {description: Done}
        default: {$ref: '#/components/responses/Error'}
  /v1/sandboxes/{id}/samples:
    get:
      operationId: listSamples
      summary: Its use of CPU, memory and disk over the last hour
      parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
      responses:
        '200':
          description: Done
          content:
            application/json:
              schema:
                type: object
                properties: {samples: {type: array, items: {$ref: '#/components/schemas/Sample'}}}
                required: [samples]
        default: {$ref: '#/components/responses/Error'}
  /v1/sandboxes/{id}/run:
    post:
      operationId: runInSandbox
      summary: Run a command or code in it
      parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
      - {name: capture, in: query, schema: {type: string}}
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: '#/components/schemas/TaskRequest'}}}
      responses:
        '200':
          description: Done
          content: {application/json: {schema: {$ref: '#/components/schemas/Result'}}}
        default: {$ref: '#/components/responses/Error'}
  /v1/sandboxes/{id}/changes:
    get:
      operationId: listChanges
      summary: A microVM's changed files, read from its disk
      parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
      responses:
        '200':
          description: Done
          content:
            application/json:
              schema:
                type: object
                properties:
                  changes: {type: array, items: {$ref: '#/components/schemas/Change'}}
                  incomplete: {type: string}
                required: [changes]
        default: {$ref: '#/components/responses/Error'}
  /v1/sandboxes/{id}/copy:
    post:
      operationId: copy
      summary: Copy files in and out
      parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              properties:
                cwd: {type: string}
                files: {$ref: '#/components/schemas/Files'}
                outputs: {type: array, items: {type: string}}
              additionalProperties: false
      responses:
        '200':
          description: Done
          content:
            application/json:
              schema:
                type: object
                properties:
                  outputs: {$ref: '#/components/schemas/Files'}
                  withheld: {type: array, items: {$ref: '#/components/schemas/Withheld'}}
                  missing_outputs: {type: array, items: {type: string}}
                required: [outputs, withheld, missing_outputs]
        default: {$ref: '#/components/responses/Error'}
  /v1/sandboxes/{id}/cdp:
    post:
      operationId: shareBrowser
      summary: The URL of its browser
      parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
      requestBody:
        required: true
        content:
          application/json: {schema: {type: object, properties: {}, additionalProperties: false}}
      responses:
        '200':
          description: Done
          content:
            application/json: {schema: {type: object, properties: {url: {type: string}}, required: [url]}}
        default: {$ref: '#/components/responses/Error'}
    get:
      operationId: connectBrowser
      summary: A WebSocket to its browser
      security: []
      parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
      - {name: token, in: query, schema: {type: string}}
      responses:
        '101': {description: Upgraded}
        default: {$ref: '#/components/responses/Error'}
  /v1/sandboxes/{id}/view:
    post:
      operationId: shareDesktop
      summary: The URL of a live view of its desktop
      parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              properties: {control: {type: boolean}}
              additionalProperties: false
      responses:
        '200':
          description: Done
          content:
            application/json: {schema: {type: object, properties: {url: {type: string}}, required: [url]}}
        default: {$ref: '#/components/responses/Error'}
  /v1/sandboxes/{id}/shell:
    post:
      operationId: shell
      summary: A shell, as the frames of fumehood-stream/1
      parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              properties:
                guest_user: {type: string}
                cwd: {type: string}
                env: {type: object, additionalProperties: {type: string}}
                terminal: {type: object}
              additionalProperties: false
      responses:
        '101': {description: Upgraded}
        default: {$ref: '#/components/responses/Error'}
  /v1/sandboxes/{id}/pause:
    post:
      operationId: pause
      summary: Store it on disk
      parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
      requestBody:
        required: false
        content:
          application/json:
            schema:
              type: object
              properties: {memory: {type: boolean}}
              additionalProperties: false
      responses:
        '200':
          description: Done
          content: {application/json: {schema: {$ref: '#/components/schemas/Sandbox'}}}
        default: {$ref: '#/components/responses/Error'}
  /v1/sandboxes/{id}/resume:
    post:
      operationId: resume
      summary: Let it go on
      parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
      requestBody:
        required: false
        content:
          application/json:
            schema:
              type: object
              properties: {timeout: {$ref: '#/components/schemas/Quantity'}}
              additionalProperties: false
      responses:
        '200':
          description: Done
          content: {application/json: {schema: {$ref: '#/components/schemas/Sandbox'}}}
        default: {$ref: '#/components/responses/Error'}
  /v1/sandboxes/{id}/fork:
    post:
      operationId: fork
      summary: Start live copies
      parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
      requestBody:
        required: false
        content:
          application/json:
            schema:
              type: object
              properties: {count: {type: integer}, timeout: {$ref: '#/components/schemas/Quantity'}}
              additionalProperties: false
      responses:
        '201':
          description: Created
          content:
            application/json:
              schema:
                type: object
                properties:
                  sandboxes: {type: array, items: {$ref: '#/components/schemas/Sandbox'}}
                  errors: {type: array, items: {$ref: '#/components/schemas/Problem'}}
                required: [sandboxes, errors]
        default: {$ref: '#/components/responses/Error'}
  /v1/sandboxes/{id}/rollback:
    post:
      operationId: rollBack
      summary: Return it to a checkpoint
      parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              properties: {checkpoint: {type: string}}
              required: [checkpoint]
              additionalProperties: false
      responses:
        '200':
          description: Done
          content: {application/json: {schema: {$ref: '#/components/schemas/Sandbox'}}}
        default: {$ref: '#/components/responses/Error'}
  /v1/sandboxes/{id}/checkpoints:
    post:
      operationId: createCheckpoint
      summary: Save its state
      parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
      requestBody:
        required: false
        content:
          application/json:
            schema:
              type: object
              properties: {name: {type: string}, memory: {type: boolean}}
              additionalProperties: false
      responses:
        '201':
          description: Created
          content: {application/json: {schema: {$ref: '#/components/schemas/Checkpoint'}}}
        default: {$ref: '#/components/responses/Error'}
  /v1/checkpoints:
    get:
      operationId: listCheckpoints
      summary: List checkpoints
      parameters:
      - {name: sandbox, in: query, schema: {type: string}}
      responses:
        '200':
          description: Done
          content:
            application/json:
              schema:
                type: object
                properties:
                  checkpoints: {type: array, items: {$ref: '#/components/schemas/Checkpoint'}}
                  unreachable: {$ref: '#/components/schemas/Unreachable'}
                required: [checkpoints]
        default: {$ref: '#/components/responses/Error'}
  /v1/checkpoints/{id}:
    delete:
      operationId: removeCheckpoint
      summary: Remove a checkpoint
      parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
      responses:
        '204': {description: Done}
        default: {$ref: '#/components/responses/Error'}
  /v1/mcp/wrap:
    post:
      operationId: wrapMcpServer
      summary: Run a stdio MCP server, as the frames of fumehood-stream/1
      parameters:
      - {name: tools, in: query, schema: {type: string}}
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              properties:
                tier: {enum: [auto, microvm, microvm-emulated, gvisor, isolate, container, remote]}
                template: {type: string}
                origin: {enum: [generated, reviewed]}
                queue_timeout: {$ref: '#/components/schemas/Quantity'}
                limits: {$ref: '#/components/schemas/Limits'}
                allow: {type: array, items: {type: string}}
                secrets: {type: array, items: {type: string}}
                agent: {type: string}
                user: {type: string}
                session: {type: string}
                volumes: {type: array, items: {$ref: '#/components/schemas/Mount'}}
                command: {type: array, items: {type: string}}
                cwd: {type: string}
                env: {type: object, additionalProperties: {type: string}}
                timeout: {$ref: '#/components/schemas/Quantity'}
              required: [command]
              additionalProperties: false
      responses:
        '101': {description: Upgraded}
        default: {$ref: '#/components/responses/Error'}
  /v1/templates:
    post:
      operationId: buildTemplate
      summary: Build a template
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              properties:
                name: {type: string}
                tags: {type: array, items: {type: string}}
                image: {type: string}
                archive: {type: string}
                template: {type: string}
                login: {type: object, additionalProperties: {type: string}}
                steps: {type: array, items: {$ref: '#/components/schemas/Step'}}
                force: {type: boolean}
                start: {type: string}
                ready: {type: string}
                dockerfile: {type: boolean}
                limits: {$ref: '#/components/schemas/Limits'}
                timeout: {$ref: '#/components/schemas/Quantity'}
                tier: {type: string}
                allow: {type: array, items: {type: string}}
                secrets: {type: array, items: {type: string}}
                agent: {type: string}
                user: {type: string}
                session: {type: string}
              required: [name]
              additionalProperties: false
      responses:
        '201':
          description: Created
          content: {application/json: {schema: {$ref: '#/components/schemas/Template'}}}
        default: {$ref: '#/components/responses/Error'}
    get:
      operationId: listTemplates
      summary: List templates
      parameters:
      - {name: agent, in: query, schema: {type: string}}
      responses:
        '200':
          description: Done
          content:
            application/json:
              schema:
                type: object
                properties: {templates: {type: array, items: {$ref: '#/components/schemas/Template'}}}
                required: [templates]
        default: {$ref: '#/components/responses/Error'}
  /v1/templates/{name}:
    delete:
      operationId: removeTemplate
      summary: Remove a template, or NAME:TAG
      parameters:
      - {name: name, in: path, required: true, schema: {type: string}}
      - {name: agent, in: query, schema: {type: string}}
      responses:
        '204': {description: Done}
        default: {$ref: '#/components/responses/Error'}
  /v1/uploads/{name}:
    get:
      operationId: getUpload
      summary: Whether an upload is present
      parameters:
      - {name: name, in: path, required: true, schema: {type: string}}
      - {name: agent, in: query, schema: {type: string}}
      - {name: user, in: query, schema: {type: string}}
      responses:
        '200':
          description: Done
          content:
            application/json:
              schema:
                type: object
                properties: {present: {type: boolean}}
                required: [present]
        default: {$ref: '#/components/responses/Error'}
    put:
      operationId: upload
      summary: Upload a tar archive for builds
      parameters:
      - {name: name, in: path, required: true, schema: {type: string}}
      - {name: agent, in: query, schema: {type: string}}
      - {name: user, in: query, schema: {type: string}}
      requestBody: {required: true, content: {application/octet-stream: {}}}
      responses:
        '204': {description: Done}
        default: {$ref: '#/components/responses/Error'}
  /v1/volumes:
    post:
      operationId: createVolume
      summary: Create a volume
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              properties:
                name: {type: string}
                size: {$ref: '#/components/schemas/Quantity'}
                inodes: {$ref: '#/components/schemas/Quantity'}
                agent: {type: string}
                user: {type: string}
              required: [name]
              additionalProperties: false
      responses:
        '201':
          description: Created
          content: {application/json: {schema: {$ref: '#/components/schemas/Volume'}}}
        default: {$ref: '#/components/responses/Error'}
    get:
      operationId: listVolumes
      summary: List volumes
      parameters:
      - {name: agent, in: query, schema: {type: string}}
      - {name: user, in: query, schema: {type: string}}
      responses:
        '200':
          description: Done
          content:
            application/json:
              schema:
                type: object
                properties:
                  volumes: {type: array, items: {$ref: '#/components/schemas/Volume'}}
                  unreachable: {$ref: '#/components/schemas/Unreachable'}
                required: [volumes]
        default: {$ref: '#/components/responses/Error'}
  /v1/volumes/{name}:
    get:
      operationId: getVolume
      summary: Describe a volume
      parameters:
      - {name: name, in: path, required: true, schema: {type: string}}
      - {name: agent, in: query, schema: {type: string}}
      - {name: user, in: query, schema: {type: string}}
      responses:
        '200':
          description: Done
          content: {application/json: {schema: {$ref: '#/components/schemas/Volume'}}}
        default: {$ref: '#/components/responses/Error'}
    delete:
      operationId: removeVolume
      summary: Remove a volume
      parameters:
      - {name: name, in: path, required: true, schema: {type: string}}
      - {name: agent, in: query, schema: {type: string}}
      - {name: user, in: query, schema: {type: string}}
      responses:
        '204': {description: Done}
        default: {$ref: '#/components/responses/Error'}
  /v1/usage:
    get:
      operationId: usage
      summary: What sandboxes have used
      parameters:
      - {name: by, in: query, schema: {type: string}}
      - {name: since, in: query, schema: {type: string}}
      - {name: until, in: query, schema: {type: string}}
      - {name: agent, in: query, schema: {type: string}}
      - {name: user, in: query, schema: {type: string}}
      - {name: session, in: query, schema: {type: string}}
      responses:
        '200':
          description: Done
          content:
            application/json:
              schema:
                type: object
                properties:
                  since: {type: [string, 'null'], format: date-time}
                  until: {type: [string, 'null'], format: date-time}
                  by: {type: array, items: {type: string}}
                  usage: {type: array, items: {$ref: '#/components/schemas/Usage'}}
                  total: {$ref: '#/components/schemas/Usage'}
                  unreachable: {$ref: '#/components/schemas/Unreachable'}
                required: [since, until, by, usage, total]
        default: {$ref: '#/components/responses/Error'}
  /v1/nodes:
    get:
      operationId: listNodes
      summary: List a cluster's nodes, as this one sees them; none outside a cluster
      responses:
        '200':
          description: Done
          content:
            application/json:
              schema:
                type: object
                properties: {nodes: {type: array, items: {$ref: '#/components/schemas/Node'}}}
                required: [nodes]
        default: {$ref: '#/components/responses/Error'}
  /v1/pools:
    get:
      operationId: listPools
      summary: List pools
      responses:
        '200':
          description: Done
          content:
            application/json:
              schema:
                type: object
                properties: {pools: {type: array, items: {$ref: '#/components/schemas/Pool'}}}
                required: [pools]
        default: {$ref: '#/components/responses/Error'}
  /v1/self:
    get:
      operationId: self
      summary: The caller and its rights
      responses:
        '200':
          description: Done
          content:
            application/json:
              schema:
                type: object
                properties:
                  agent: {type: string}
                  user: {type: [string, 'null']}
                  role: {enum: [agent, planner, executor, approver, auditor, operator]}
                  rule: {type: [string, 'null']}
                  egress: {type: array, items: {type: string}}
                  egress_on_request: {type: boolean}
                  policy_sha256: {type: string}
                  url: {type: [string, 'null']}
                  domain: {type: string}
                required: [agent, user, role, rule, egress, egress_on_request, policy_sha256, url, domain]
        default: {$ref: '#/components/responses/Error'}
  /v1/keys:
    post:
      operationId: createKey
      summary: Create a key, which is shown only here
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              properties:
                agent: {type: string}
                user: {type: string}
                role: {enum: [agent, planner, executor, approver, auditor, operator]}
                expires_in: {$ref: '#/components/schemas/Quantity'}
              required: [agent]
              additionalProperties: false
      responses:
        '201':
          description: Created
          content:
            application/json:
              schema:
                type: object
                properties:
                  key: {type: string}
                  id: {type: string}
                  agent: {type: string}
                  user: {type: [string, 'null']}
                  role: {enum: [agent, planner, executor, approver, auditor, operator]}
                  expires_at: {type: [string, 'null'], format: date-time}
                required: [key, id, agent, user, role, expires_at]
        default: {$ref: '#/components/responses/Error'}
    get:
      operationId: listKeys
      summary: List keys
      responses:
        '200':
          description: Done
          content:
            application/json:
              schema:
                type: object
                properties: {keys: {type: array, items: {$ref: '#/components/schemas/Key'}}}
                required: [keys]
        default: {$ref: '#/components/responses/Error'}
  /v1/keys/{id}:
    delete:
      operationId: revokeKey
      summary: Revoke a key, and end its sandboxes
      parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
      responses:
        '204': {description: Done}
        default: {$ref: '#/components/responses/Error'}
  /v1/sessions:
    post:
      operationId: openSession
      summary: Issue a session
      requestBody:
        required: false
        content:
          application/json:
            schema:
              type: object
              properties: {agent: {type: string}, user: {type: string}}
              additionalProperties: false
      responses:
        '201':
          description: Created
          content:
            application/json:
              schema:
                type: object
                properties: {session: {type: string}, agent: {type: string}, user: {type: [string, 'null']}}
                required: [session, agent, user]
        default: {$ref: '#/components/responses/Error'}
  /v1/approvals:
    get:
      operationId: listApprovals
      summary: List what waits, or has waited, for a person
      parameters:
      - {name: status, in: query, schema: {type: string}}
      responses:
        '200':
          description: Done
          content:
            application/json:
              schema:
                type: object
                properties: {approvals: {type: array, items: {$ref: '#/components/schemas/Approval'}}}
                required: [approvals]
        default: {$ref: '#/components/responses/Error'}
  /v1/approvals/{id}:
    get:
      operationId: getApproval
      summary: One of those, with its content
      parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
      responses:
        '200':
          description: Done
          content: {application/json: {schema: {$ref: '#/components/schemas/Approval'}}}
        default: {$ref: '#/components/responses/Error'}
  /v1/approvals/{id}/approve:
    post:
      operationId: approve
      summary: Approve it
      parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
      responses:
        '200':
          description: Done
          content: {application/json: {schema: {$ref: '#/components/schemas/Approval'}}}
        default: {$ref: '#/components/responses/Error'}
  /v1/approvals/{id}/deny:
    post:
      operationId: deny
      summary: Deny it
      parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
      responses:
        '200':
          description: Done
          content: {application/json: {schema: {$ref: '#/components/schemas/Approval'}}}
        default: {$ref: '#/components/responses/Error'}
  /v1/proposals:
    post:
      operationId: propose
      summary: Propose an exact run
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: '#/components/schemas/ProposalRequest'}}}
      responses:
        '201':
          description: Created
          content: {application/json: {schema: {$ref: '#/components/schemas/Approval'}}}
        default: {$ref: '#/components/responses/Error'}
  /v1/proposals/{id}/run:
    post:
      operationId: runProposal
      summary: Run an approved proposal, once
      parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
      responses:
        '200':
          description: Done
          content: {application/json: {schema: {$ref: '#/components/schemas/Result'}}}
        default: {$ref: '#/components/responses/Error'}
  /v1/agents:
    get:
      operationId: listAgents
      summary: The inventory of agents
      responses:
        '200':
          description: Done
          content:
            application/json:
              schema:
                type: object
                properties: {agents: {type: array, items: {$ref: '#/components/schemas/Agent'}}}
                required: [agents]
        default: {$ref: '#/components/responses/Error'}
  /v1/policy/reload:
    post:
      operationId: reloadPolicy
      summary: Read the configuration again
      responses:
        '200':
          description: Done
          content:
            application/json:
              schema:
                type: object
                properties:
                  policy_sha256: {type: string}
                  changed: {type: boolean}
                  advice: {type: array, items: {type: string}}
                required: [policy_sha256, changed, advice]
        default: {$ref: '#/components/responses/Error'}
  /v1/redteam:
    post:
      operationId: recordTest
      summary: Put a result of `fumehood redteam` in the record
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              properties:
                agent: {type: string}
                user: {type: string}
                boundary: {type: string}
                template: {type: string}
                template_digest: {type: [string, 'null']}
                policy_sha256: {type: string, description: Of the configuration that was tested}
                fingerprints:
                  type: array
                  maxItems: 32
                  items:
                    type: object
                    properties:
                      file: {type: string}
                      sha256: {type: string}
                    required: [file, sha256]
                complete: {type: boolean, description: No probe was left out}
                with_agent: {type: boolean, description: The operator's own agent took part}
                passed: {type: integer}
                failed: {type: integer}
                skipped: {type: integer}
                breaches: {type: array, items: {type: string}, description: The probes that failed}
              required: [agent, user, boundary, template, policy_sha256, passed, failed, skipped]
      responses:
        '201':
          description: Recorded
          content:
            application/json:
              schema:
                type: object
                properties:
                  policy_sha256: {type: string, description: Of the configuration in force}
                required: [policy_sha256]
        default: {$ref: '#/components/responses/Error'}
  /v1/record:
    get:
      operationId: readRecord
      summary: Events, as JSON Lines of OCSF
      parameters:
      - {name: session, in: query, schema: {type: string}}
      - {name: agent, in: query, schema: {type: string}}
      - {name: user, in: query, schema: {type: string}}
      - {name: sandbox, in: query, schema: {type: string}}
      - {name: since, in: query, schema: {type: string}}
      - {name: until, in: query, schema: {type: string}}
      - {name: event, in: query, schema: {type: string}}
      - {name: refused, in: query, schema: {type: string}}
      - {name: follow, in: query, schema: {type: string}}
      responses:
        '200': {description: Done, content: {application/x-ndjson: {}}}
        default: {$ref: '#/components/responses/Error'}
  /v1/record/checkpoint:
    get:
      operationId: signRecord
      summary: A fresh signed checkpoint of the record
      responses:
        '200':
          description: Done
          content:
            application/json:
              schema:
                type: object
                properties:
                  version: {type: integer}
                  chain: {type: string}
                  first: {type: integer}
                  sequence: {type: integer}
                  fingerprint: {type: string}
                  time: {type: integer}
                  signature: {type: string}
                required: [version, chain, first, sequence, fingerprint, time, signature]
        default: {$ref: '#/components/responses/Error'}
  /v1/record/key:
    get:
      operationId: recordKey
      summary: The public key of those signatures
      responses:
        '200': {description: Done, content: {application/x-pem-file: {}}}
        default: {$ref: '#/components/responses/Error'}
  /v1/record/report:
    get:
      operationId: report
      summary: The auditor's report
      parameters:
      - {name: session, in: query, schema: {type: string}}
      - {name: agent, in: query, schema: {type: string}}
      - {name: user, in: query, schema: {type: string}}
      - {name: sandbox, in: query, schema: {type: string}}
      - {name: since, in: query, schema: {type: string}}
      - {name: until, in: query, schema: {type: string}}
      responses:
        '200': {description: Done, content: {text/html: {}}}
        default: {$ref: '#/components/responses/Error'}
components:
  securitySchemes:
    key: {type: http, scheme: bearer}
    user:
      type: apiKey
      in: header
      name: Fumehood-User-Token
      description: The OIDC token of the person that the agent acts for.
  responses:
    Error:
      description: Refused or failed; the message names the cause and the mend.
      content:
        application/json:
          schema:
            type: object
            properties: {error: {$ref: '#/components/schemas/Problem'}}
            required: [error]
  schemas:
    Quantity:
      type: [number, string]
      description: Seconds, bytes or a count; or text with a unit, such as "10m" or "512M".
    Files:
      type: object
      additionalProperties: {type: string, contentEncoding: base64}
      description: Names under the working directory, to their contents.
    Boundary: {enum: [microvm, microvm-emulated, gvisor, isolate, container, remote]}
    Limits:
      type: object
      properties:
        memory: {$ref: '#/components/schemas/Quantity'}
        disk: {$ref: '#/components/schemas/Quantity'}
        cpus: {$ref: '#/components/schemas/Quantity'}
        pids: {$ref: '#/components/schemas/Quantity'}
        timeout: {$ref: '#/components/schemas/Quantity'}
      additionalProperties: false
    Mount:
      type: object
      properties: {name: {type: string}, path: {type: string}, read_only: {type: boolean}}
      required: [name, path]
      additionalProperties: false
    Problem:
      type: object
      properties:
        code: {type: string, description: 'Such as invalid, denied, not_found or busy.'}
        message: {type: string}
        approval_id: {type: string, description: What a person can approve.}
      required: [code, message]
    RunRequest:
      type: object
      properties:
        tier: {enum: [auto, microvm, microvm-emulated, gvisor, isolate, container, remote]}
        template: {type: string}
        origin: {enum: [generated, reviewed]}
        queue_timeout: {$ref: '#/components/schemas/Quantity'}
        limits: {$ref: '#/components/schemas/Limits'}
        allow: {type: array, items: {type: string}}
        secrets: {type: array, items: {type: string}}
        agent: {type: string}
        user: {type: string}
        session: {type: string}
        volumes: {type: array, items: {$ref: '#/components/schemas/Mount'}}
        command: {type: array, items: {type: string}}
        code: {type: string}
        language: {enum: [python, js, bash, wasm]}
        inputs: {}
        stdin: {type: string}
        cwd: {type: string}
        outputs: {type: array, items: {type: string}}
        timeout: {$ref: '#/components/schemas/Quantity'}
        env: {type: object, additionalProperties: {type: string}}
        files: {$ref: '#/components/schemas/Files'}
      additionalProperties: false
      description: Give command, or code with language.
    ProposalRequest:
      type: object
      properties:
        tier: {enum: [auto, microvm, microvm-emulated, gvisor, isolate, container, remote]}
        template: {type: string}
        origin: {enum: [generated, reviewed]}
        queue_timeout: {$ref: '#/components/schemas/Quantity'}
        limits: {$ref: '#/components/schemas/Limits'}
        allow: {type: array, items: {type: string}}
        secrets: {type: array, items: {type: string}}
        agent: {type: string}
        user: {type: string}
        session: {type: string}
        command: {type: array, items: {type: string}}
        code: {type: string}
        language: {enum: [python, js, bash, wasm]}
        inputs: {}
        stdin: {type: string}
        cwd: {type: string}
        outputs: {type: array, items: {type: string}}
        timeout: {$ref: '#/components/schemas/Quantity'}
        env: {type: object, additionalProperties: {type: string}}
        files: {$ref: '#/components/schemas/Files'}
      additionalProperties: false
    TaskRequest:
      type: object
      properties:
        command: {type: array, items: {type: string}}
        code: {type: string}
        language: {enum: [python, js, bash, wasm]}
        inputs: {}
        stdin: {type: string}
        cwd: {type: string}
        outputs: {type: array, items: {type: string}}
        timeout: {$ref: '#/components/schemas/Quantity'}
        env: {type: object, additionalProperties: {type: string}}
        files: {$ref: '#/components/schemas/Files'}
      additionalProperties: false
    SandboxRequest:
      type: object
      properties:
        tier: {enum: [auto, microvm, microvm-emulated, gvisor, isolate, container, remote]}
        template: {type: string}
        origin: {enum: [generated, reviewed]}
        queue_timeout: {$ref: '#/components/schemas/Quantity'}
        limits: {$ref: '#/components/schemas/Limits'}
        allow: {type: array, items: {type: string}}
        secrets: {type: array, items: {type: string}}
        agent: {type: string}
        user: {type: string}
        session: {type: string}
        volumes: {type: array, items: {$ref: '#/components/schemas/Mount'}}
        timeout: {$ref: '#/components/schemas/Quantity'}
        env: {type: object, additionalProperties: {type: string}}
        files: {$ref: '#/components/schemas/Files'}
        on_timeout: {enum: [kill, pause]}
        auto_resume: {type: boolean}
        standby_after: {$ref: '#/components/schemas/Quantity'}
        checkpoint_every: {$ref: '#/components/schemas/Quantity'}
        keep_for: {$ref: '#/components/schemas/Quantity'}
        from: {type: string, description: A checkpoint to start from.}
      additionalProperties: false
    Refusal:
      type: object
      properties:
        destination: {type: string}
        protocol: {type: string}
        reason: {type: string}
        hint: {type: [string, 'null']}
        count: {type: integer}
      required: [destination, protocol, reason, count]
    Withheld:
      type: object
      properties: {path: {type: string}, reason: {type: string}}
      required: [path, reason]
    Result:
      type: object
      properties:
        sandbox_id: {type: string}
        boundary: {$ref: '#/components/schemas/Boundary'}
        session: {type: string}
        exit_code: {type: integer}
        ended_by: {enum: [exit, timeout, memory, killed, failure, paused]}
        reason: {type: [string, 'null']}
        duration_ms: {type: integer}
        result: {description: The value of the code's last expression.}
        stdout: {type: string}
        stderr: {type: string}
        stdout_base64: {type: string}
        stderr_base64: {type: string}
        truncated: {type: boolean}
        dropped_bytes: {type: object, additionalProperties: {type: integer}}
        outputs: {$ref: '#/components/schemas/Files'}
        missing_outputs: {type: array, items: {type: string}}
        withheld: {type: array, items: {$ref: '#/components/schemas/Withheld'}}
        blocked: {type: array, items: {type: string}}
        refusals: {type: array, items: {$ref: '#/components/schemas/Refusal'}}
        warnings: {type: array, items: {type: string}}
      required: [sandbox_id, boundary, session, exit_code, ended_by, reason, duration_ms, result, stdout, stderr, truncated,
        dropped_bytes, outputs, missing_outputs, withheld, blocked, refusals, warnings]
    Sandbox:
      type: object
      properties:
        node: {type: string, description: In a cluster's list.}
        sandbox_id: {type: string}
        state: {enum: [running, standby, paused, ended, unreachable, lost]}
        reason: {type: string, description: Why it is unreachable or lost.}
        boundary: {$ref: '#/components/schemas/Boundary'}
        template: {type: string}
        agent: {type: string}
        user: {type: [string, 'null']}
        session: {type: string}
        lasting: {type: boolean}
        limits: {$ref: '#/components/schemas/Limits'}
        started_at: {type: string, format: date-time}
        ends_at: {type: string, format: date-time}
        warnings: {type: array, items: {type: string}}
        on_timeout: {enum: [kill, pause]}
        auto_resume: {type: boolean}
        standby_after: {type: [number, 'null']}
        checkpoint_every: {type: [number, 'null']}
        keep_for: {type: [number, 'null']}
        paused_at: {type: [string, 'null'], format: date-time}
        paused_by: {type: [string, 'null']}
      required: [sandbox_id, state, boundary, template, agent, user, session, lasting, limits, started_at, ends_at, warnings]
    Sample:
      type: object
      properties:
        time: {type: string, format: date-time}
        cpu_percent: {type: number}
        memory: {type: integer}
        disk: {type: integer}
      required: [time, cpu_percent, memory, disk]
    Change:
      type: object
      properties:
        path: {type: string}
        change: {type: string}
        type: {type: string}
        size: {type: integer}
        modified_at: {type: string, format: date-time}
        opaque: {type: boolean}
        renamed_from: {type: string}
      required: [path, change]
    Checkpoint:
      type: object
      properties:
        node: {type: string, description: In a cluster's list.}
        checkpoint_id: {type: string}
        name: {type: [string, 'null']}
        sandbox_id: {type: string}
        agent: {type: string}
        user: {type: [string, 'null']}
        session: {type: string}
        boundary: {$ref: '#/components/schemas/Boundary'}
        template: {type: string}
        memory: {type: boolean}
        at_interval: {type: boolean}
        size: {type: integer}
        created_at: {type: string, format: date-time}
        expires_at: {type: string, format: date-time}
      required: [checkpoint_id, name, sandbox_id, agent, user, session, boundary, template, memory, at_interval, size,
        created_at, expires_at]
    Step:
      type: object
      properties:
        type: {enum: [RUN, EXEC, COPY, ADD, ENV, ARG, USER, WORKDIR]}
        args: {type: array, items: {type: string}}
        force: {type: boolean}
        where: {type: string}
        files: {type: string}
      required: [type]
      additionalProperties: false
    Template:
      type: object
      properties:
        template_id: {type: string}
        name: {type: string}
        agent: {type: string}
        created_at: {type: string, format: date-time}
        updated_at: {type: string, format: date-time}
        build_count: {type: integer}
        tags: {type: object, additionalProperties: {type: object}}
      required: [template_id, name, agent, created_at, updated_at, build_count, tags]
    Volume:
      type: object
      properties:
        node: {type: string, description: In a cluster's list.}
        volume_id: {type: string}
        name: {type: string}
        agent: {type: string}
        user: {type: [string, 'null']}
        size: {type: integer}
        inodes: {type: integer}
        created_at: {type: string, format: date-time}
        sandboxes: {type: array, items: {type: string}}
        free_bytes: {type: integer}
        free_inodes: {type: integer}
      required: [volume_id, name, agent, user, size, inodes, created_at, sandboxes]
    Usage:
      type: object
      properties:
        agent: {type: [string, 'null']}
        user: {type: [string, 'null']}
        session: {type: [string, 'null']}
        running_seconds: {type: number}
        standby_seconds: {type: number}
        paused_seconds: {type: number}
        cpu_seconds: {type: number}
        memory_gib_seconds: {type: number}
        standby_memory_gib_seconds: {type: number}
        reserved_cpu_seconds: {type: number}
        reserved_memory_gib_seconds: {type: number}
        standby_reserved_cpu_seconds: {type: number}
        standby_reserved_memory_gib_seconds: {type: number}
        storage_gib_seconds: {type: number}
        egress_bytes: {type: number}
        calls: {type: number}
      required: [running_seconds, standby_seconds, paused_seconds, cpu_seconds, memory_gib_seconds, standby_memory_gib_seconds,
        reserved_cpu_seconds, reserved_memory_gib_seconds, standby_reserved_cpu_seconds, standby_reserved_memory_gib_seconds,
        storage_gib_seconds, egress_bytes, calls]
    Unreachable:
      description: In a cluster, the nodes whose part is missing.
      type: array
      items: {type: string}
    Room:
      type: object
      properties: {memory: {type: integer}, disk: {type: integer}, sandboxes: {type: integer}}
      required: [memory, disk, sandboxes]
    Node:
      type: object
      properties:
        node: {type: string}
        state: {enum: [ready, closed, stopped, unreachable, lost]}
        id_suffix: {type: string}
        tiers: {type: array, items: {$ref: '#/components/schemas/Boundary'}}
        templates: {type: array, items: {type: string}}
        total: {$ref: '#/components/schemas/Room'}
        used: {$ref: '#/components/schemas/Room'}
        queued: {type: integer}
      required: [node, state, id_suffix, tiers, templates, total, used, queued]
    Pool:
      type: object
      properties:
        template: {type: string}
        boundary: {$ref: '#/components/schemas/Boundary'}
        limits: {$ref: '#/components/schemas/Limits'}
        size: {type: integer}
        ready: {type: integer}
      required: [template, boundary, limits, size, ready]
    Key:
      type: object
      properties:
        id: {type: string}
        prefix: {type: [string, 'null']}
        agent: {type: string}
        user: {type: [string, 'null']}
        role: {enum: [agent, planner, executor, approver, auditor, operator]}
        status: {enum: [active, expired, revoked]}
        created_at: {type: string, format: date-time}
        expires_at: {type: [string, 'null'], format: date-time}
        revoked_at: {type: [string, 'null'], format: date-time}
      required: [id, prefix, agent, user, role, status, created_at, expires_at, revoked_at]
    Approval:
      type: object
      properties:
        id: {type: string}
        kind: {enum: [proposal, rule_of_two]}
        status: {enum: [pending, approved, denied, used, expired]}
        agent: {type: string}
        user: {type: [string, 'null']}
        user_source: {type: [string, 'null']}
        session: {type: string}
        requested_by: {type: string}
        summary: {type: string}
        sha256: {type: string}
        created_at: {type: string, format: date-time}
        expires_at: {type: string, format: date-time}
        decided_by: {type: [string, 'null']}
        decided_at: {type: [string, 'null'], format: date-time}
        content: {type: object}
      required: [id, kind, status, agent, user, user_source, session, requested_by, summary, sha256, created_at, expires_at,
        decided_by, decided_at]
    Agent:
      type: object
      properties:
        agent: {type: string}
        declared: {type: boolean}
        rule: {type: [string, 'null']}
        tiers: {type: array, items: {type: string}}
        egress: {type: array, items: {type: string}}
        egress_on_request: {type: boolean}
        secrets: {type: array, items: {type: string}}
        rule_of_two: {enum: [record, enforce]}
        last_used_at: {type: [string, 'null'], format: date-time}
        last_tier: {type: [string, 'null']}
        starts: {type: integer}
        refusals: {type: integer}
        keys: {type: integer}
      required: [agent, declared, rule, tiers, egress, egress_on_request, secrets, rule_of_two, last_used_at, last_tier,
        starts, refusals, keys]
