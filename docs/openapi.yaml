openapi: 3.0.3
info:
  title: namegate
  version: "1"
  description: |
    HTTP/1.1 on the Unix socket of `namegate serve`, one request for each connection. The socket of
    `namegate run --control-socket` serves the same but for PUT, DELETE and the metrics, and there any id names its one
    sandbox. Only a run's socket has the notices and the answers. Under `--ask` with no path, it is the abstract socket
    `namegate/ID`.

    Calls about one sandbox take effect one at a time, in order. Each waits for that sandbox's worker, which is killed if it
    is silent for 30 s; calls about other workers' sandboxes do not wait for it.

    Within /v1/ fields and routes may be added, and none changes or goes. A request with an unknown field is refused;
    a client should ignore unknown fields in replies. A string that would be empty is left out of a reply.
paths:
  /v1/sandboxes:
    get:
      operationId: list
      summary: Every sandbox, in the order of their ids
      responses:
        "200":
          description: The sandboxes, without pins and flows
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [sandboxes]
                properties:
                  sandboxes: {type: array, items: {$ref: "#/components/schemas/Sandbox"}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/sandboxes/{id}:
    parameters: [{$ref: "#/components/parameters/Id"}]
    put:
      operationId: attach
      summary: Give a sandbox a gate
      description: |
        Traffic can flow when the reply comes. The same request again gets the same reply, and new values in `secrets`
        replace the old ones. Any other difference from the sandbox as it is now gets 409.
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Attach"}}}
      responses:
        "200": {$ref: "#/components/responses/Sandbox"}
        default: {$ref: "#/components/responses/Problem"}
    get:
      operationId: show
      summary: One sandbox, with its live pins and flows
      responses:
        "200": {$ref: "#/components/responses/Sandbox"}
        default: {$ref: "#/components/responses/Problem"}
    patch:
      operationId: update
      summary: Swap the policy, the phase or both, in one step
      description: What is no longer allowed has lost its pins and flows when the reply comes. An error changes nothing.
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Update"}}}
      responses:
        "200": {$ref: "#/components/responses/Sandbox"}
        default: {$ref: "#/components/responses/Problem"}
    delete:
      operationId: detach
      summary: End the sandbox's flows, take its veth pair away and revoke its minted secrets
      responses:
        "204": {description: "It is gone, or never was"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/sandboxes/{id}/grants:
    parameters: [{$ref: "#/components/parameters/Id"}]
    post:
      operationId: allow
      summary: Allow one more target for a while
      description: A grant replaces an earlier one for the same target, so 0 seconds ends that.
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Grant"}}}
      responses:
        "200": {$ref: "#/components/responses/Sandbox"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/sandboxes/{id}/notices:
    parameters: [{$ref: "#/components/parameters/Id"}]
    get:
      operationId: notices
      summary: A run's latest distinct blocks and notes, 50 for each reason, and what waits for an answer
      parameters:
        - {name: after, in: query, schema: {type: integer, minimum: 0}, description: Leave out those up to this number}
      responses:
        "200":
          description: The notices in order, and the oldest question first
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [notices, waiting]
                properties:
                  notices: {type: array, items: {$ref: "#/components/schemas/Notice"}}
                  waiting: {type: array, items: {$ref: "#/components/schemas/Question"}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/sandboxes/{id}/answers:
    parameters: [{$ref: "#/components/parameters/Id"}]
    post:
      operationId: answer
      summary: Answer a question or a block of a run
      description: |
        `run` is a grant with no end, shown with 86400 seconds left. `always` is the same, after the target has been
        added to the run's policy file. `once` and `no` take NAME:PORT, for a name that `--ask` gave an invented address.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [target, answer]
              properties:
                target: {type: string, example: "api.example.com:443"}
                answer: {type: string, enum: [once, run, always, "no"]}
      responses:
        "200": {$ref: "#/components/responses/Sandbox"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/metrics:
    get:
      operationId: metrics
      summary: Counters for the whole daemon
      responses:
        "200":
          description: Prometheus's text format
          content: {text/plain: {schema: {type: string}}}
        default: {$ref: "#/components/responses/Problem"}
components:
  parameters:
    Id:
      name: id
      in: path
      required: true
      schema: {type: string, pattern: "^[A-Za-z0-9][A-Za-z0-9_.-]{0,127}$"}
  responses:
    Sandbox:
      description: The sandbox as it is now
      content: {application/json: {schema: {$ref: "#/components/schemas/Sandbox"}}}
    Problem:
      description: |
        400 the request or its policy is wrong; 403 the caller or tenant may not have this; 404 no such sandbox or
        route; 405 no such method; 409 it does not fit the sandbox as it is; 413 the body is over 32 MiB; 500 the daemon,
        a worker or the kernel failed, and the request can be sent again.
      content:
        application/json:
          schema:
            type: object
            additionalProperties: false
            required: [error]
            properties:
              error: {type: string, description: The cause and the fix}
  schemas:
    Attach:
      type: object
      additionalProperties: false
      description: Exactly one of `netns` and `tap` must be given.
      properties:
        policy: {type: string, description: "The policy's TOML. Without it the sandbox is offline"}
        policy_name: {type: string, description: What messages call the policy}
        phase: {type: string}
        private:
          type: array
          maxItems: 256
          items: {type: string, example: "db.example.com:5432=10.0.0.0/8"}
          description: Each as `--private` takes it. They outlast a change of policy
        locks:
          type: array
          items: {$ref: "#/components/schemas/Lock"}
          description: They narrow the policy's presets, as `--lock` does, and outlast a change of policy
        netns: {type: string, description: "The absolute path, as the daemon sees it, of a namespace with no network"}
        device: {type: string, default: eth0, description: The device to make in `netns`}
        tap: {type: string, description: "A TAP device to make, in a new namespace"}
        tap_owner: {type: integer, minimum: 0, default: 0, description: The uid that may open `tap`}
        tenant: {type: string, description: "One that `serve --tenant` names. Tenants never share a worker"}
        egress_ips:
          type: array
          items: {type: string}
          description: One for each family at most. By default the tenant's, or else the daemon's
        secrets:
          type: object
          additionalProperties: {type: string}
          description: The value of each of the policy's secrets, by name
        secret_programs:
          type: object
          additionalProperties: {type: string}
          description: Or the absolute path of a program that mints it. The daemon runs it, so only root may name one
        secret_scopes:
          type: array
          maxItems: 8
          items: {type: string, pattern: "^[A-Za-z0-9._-]+$"}
          description: >-
            In place of those two, and only for root. The value of NAME is the file SCOPE.NAME in the folder of
            `serve --secrets-dir`, for the first scope that has one. The daemon follows changes to the files.
    Lock:
      type: object
      additionalProperties: false
      required: [ecosystem, packages]
      description: What a lock file lists. The caller reads the file, so that the daemon never parses one as root.
      properties:
        name: {type: string, description: What messages call it}
        ecosystem: {type: string, enum: [npm, pypi, cargo, go]}
        packages:
          type: array
          maxItems: 250000
          items:
            type: object
            additionalProperties: false
            required: [name]
            properties:
              name: {type: string}
              version: {type: string, description: "For npm and pypi, none stands for any"}
              source: {type: string, enum: [registry, url, git], default: registry}
              indexed: {type: boolean, default: false, description: Its list of versions may be fetched too}
              files:
                type: array
                description: None if only its metadata is needed
                items:
                  type: object
                  additionalProperties: false
                  properties:
                    url: {type: string, description: "Without it, where the registry keeps such a file"}
                    digest: {type: string, pattern: "^sha(1|256|384|512):[0-9a-f]+$"}
    Update:
      type: object
      additionalProperties: false
      description: What is left out stays as it is, and so do grants.
      properties:
        policy: {type: string}
        policy_name: {type: string}
        phase: {type: string, description: Empty for no phase}
    Grant:
      type: object
      additionalProperties: false
      required: [target, seconds]
      properties:
        target: {type: string, example: "api.example.com:443"}
        seconds: {type: integer, minimum: 0, maximum: 86400, description: How long it lasts from now}
    Question:
      type: object
      additionalProperties: false
      required: [target, connections, seconds]
      properties:
        target: {type: string, example: "api.example.com:443"}
        program: {type: string, description: "That tried, by the name that it chose"}
        connections: {type: integer, description: That wait}
        seconds: {type: integer, description: Until the first of them is refused}
    Notice:
      type: object
      additionalProperties: false
      required: [number, lines, once]
      properties:
        number: {type: integer, description: "From 1, with a gap where some were dropped"}
        lines: {type: array, items: {type: string}, description: "As a terminal gets them, in words that may change"}
        target: {type: string, description: "To answer with, if a grant of it is all that is missing"}
        once: {type: boolean, description: Whether `once` and `no` apply to it}
    Sandbox:
      type: object
      additionalProperties: false
      required: [id, grants, egress_ips, placeholders]
      properties:
        id: {type: string}
        error: {type: string, description: "Why the gate is shut, if it is. The daemon keeps trying to open it"}
        note: {type: string, description: "In the answer to a grant: why it changes nothing, or which conditions it lifts. In any answer: a warning about web proxies"}
        policy_name: {type: string}
        phase: {type: string}
        command: {type: string, description: "Of a run, cut short"}
        directory: {type: string, description: Where the run was started}
        waiting: {type: array, items: {$ref: "#/components/schemas/Question"}, description: "Under `--ask`, beside pins and flows"}
        grants: {type: array, items: {$ref: "#/components/schemas/Grant"}}
        tenant: {type: string}
        egress_ips: {type: array, items: {type: string}}
        network: {$ref: "#/components/schemas/Network"}
        ca_certificate: {type: string, description: "PEM for the sandbox to trust, if its policy terminates TLS"}
        placeholders:
          type: object
          additionalProperties: {type: string}
          description: The variables to set in the sandbox
        pins:
          type: array
          maxItems: 100000
          items:
            type: object
            additionalProperties: false
            required: [name, address, seconds]
            properties:
              name: {type: string}
              address: {type: string}
              seconds: {type: integer, description: Until it lapses}
        flows:
          type: array
          maxItems: 100000
          items:
            type: object
            additionalProperties: false
            required: [destination, protocol, sent, received]
            properties:
              name: {type: string}
              destination: {type: string, description: "ADDRESS:PORT"}
              protocol: {type: string, enum: [tcp, udp]}
              source: {type: string, description: "The ADDRESS:PORT that it leaves the host from"}
              sent: {type: integer}
              received: {type: integer}
    Network:
      type: object
      additionalProperties: false
      description: How the sandbox's device is set up or, behind a TAP, how the guest must set its own up.
      required: [netns, device, mac, mtu, addresses, nameserver]
      properties:
        netns: {type: string, description: "With a TAP, the namespace to start the VMM in"}
        device: {type: string}
        mac: {type: string, description: A guest may use any other}
        mtu: {type: integer}
        addresses:
          type: array
          items:
            type: object
            additionalProperties: false
            required: [address, gateway]
            properties:
              address: {type: string, example: 192.0.0.2/30}
              gateway: {type: string, example: 192.0.0.1}
        nameserver: {type: string}
        search: {type: array, items: {type: string}, description: "The host's search list, for the sandbox's resolv.conf"}
        options: {type: array, items: {type: string, example: "ndots:2"}, description: Its options that bear on searching}
