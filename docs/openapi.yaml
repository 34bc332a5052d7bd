openapi: 3.0.3
info:
  title: allocrouter
  version: v1
  description: >-
    The REST API of allocator-server. It is Agones' allocation API, with idempotency keys, tickets, and a way to find and
    release a match's game server. server.md says more of each header. The server also reads the field names of Agones'
    GameServerAllocation resource, and names in snake_case.
servers:
  - url: https://{host}
    variables:
      host: {default: "localhost:8443"}
security:
  - token: []
  - {} # a client certificate, for which OpenAPI 3.0 has no name
paths:
  /gameserverallocation:
    post:
      operationId: allocate
      summary: Allocate a game server, or a room on one
      parameters:
        - {in: header, name: Idempotency-Key, schema: {type: string}, description: A repeat with this key gets the same game server. Use the match's id.}
        - {in: header, name: allocrouter-idempotency-key, schema: {type: string}, description: The same as Idempotency-Key.}
        - {in: header, name: allocrouter-idempotency-key-bin, schema: {type: string, format: byte}, description: A key that is not printable ASCII.}
        - {in: header, name: allocrouter-wait, schema: {type: string}, example: 30s, description: "How long to wait in line for capacity, up to 1h."}
        - {in: header, name: Prefer, schema: {type: string}, example: respond-async, description: "With a key and a wait, respond-async asks for a ticket."}
        - {in: header, name: allocrouter-async, schema: {type: boolean}, description: "Asks for a ticket, and fails without a key and a wait."}
        - {in: header, name: allocrouter-prefer, schema: {type: string}, example: "region=eu,us", description: The order in which to try the clusters.}
        - {in: header, name: allocrouter-prefer-only, schema: {type: boolean}, description: Leaves out the clusters that allocrouter-prefer does not name.}
        - {in: header, name: allocrouter-latency, schema: {type: string}, example: "region=50ms/10s,100ms", description: "Limits on ping, and how long each holds."}
        - {in: header, name: allocrouter-pings, schema: {type: string}, example: "eu=20ms,us=90ms;eu=35ms,us=80ms", description: The pings of each player.}
        - {in: header, name: allocrouter-in-cluster, schema: {type: string}, description: "The only cluster to ask, as for a backfill."}
        - {in: header, name: allocrouter-at-most-once, schema: {type: boolean}, description: "Fail after a lost reply, rather than ask another cluster."}
        - $ref: "#/components/parameters/Timeout"
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/AllocationRequest"}
      responses:
        "200": {$ref: "#/components/responses/Allocated"}
        "202": {$ref: "#/components/responses/Pending"}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Untrusted"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "409": {$ref: "#/components/responses/Conflict"}
        "410": {$ref: "#/components/responses/Ended"}
        "422": {$ref: "#/components/responses/NoRegion"}
        "429": {$ref: "#/components/responses/NoCapacity"}
        "500": {$ref: "#/components/responses/Unknown"}
        "503": {$ref: "#/components/responses/Unavailable"}
        "504": {$ref: "#/components/responses/TimedOut"}
  /allocations/{key}:
    parameters:
      - {in: path, name: key, required: true, schema: {type: string}, description: The idempotency key.}
      - {in: query, name: namespace, schema: {type: string}, description: That of the allocation request. The default is the server's.}
      - $ref: "#/components/parameters/Timeout"
    get:
      operationId: find
      summary: Get a key's game server, its ticket, or the error that ended its ticket
      responses:
        "200": {$ref: "#/components/responses/Allocated"}
        "202": {$ref: "#/components/responses/Pending"}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Untrusted"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "410": {$ref: "#/components/responses/Ended"}
        "422": {$ref: "#/components/responses/NoRegion"}
        "429": {$ref: "#/components/responses/NoCapacity"}
        "500": {$ref: "#/components/responses/Unknown"}
        "503": {$ref: "#/components/responses/Unavailable"}
        "504": {$ref: "#/components/responses/TimedOut"}
    delete:
      operationId: release
      summary: Give back what a key took, or cancel its wait
      responses:
        "200":
          description: It was given back, or the wait was cancelled. The key is free.
          content:
            application/json:
              schema: {type: object, additionalProperties: false}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Untrusted"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        "500": {$ref: "#/components/responses/Unknown"}
        "503": {$ref: "#/components/responses/Unavailable"}
        "504": {$ref: "#/components/responses/TimedOut"}
components:
  securitySchemes:
    token: {type: http, scheme: bearer, bearerFormat: JWT}
  parameters:
    Timeout: {in: header, name: Grpc-Timeout, schema: {type: string}, example: 2S, description: "The call's deadline, in gRPC's form."}
  headers:
    Reason:
      description: The kind of answer.
      schema:
        type: string
        enum: [PENDING, NO_CAPACITY, NO_FLEET, OVERLOADED, CLOSED, UNAVAILABLE, OUTCOME_UNKNOWN, NO_POLICY, NO_REGION, INVALID_REQUEST,
          NOT_FOUND, SHARED, ENDED, CANCELED]
    Waited: {description: How long a call that may wait stood in line., schema: {type: string}, example: 1500ms}
    RetryAfter: {description: The seconds after which to ask again., schema: {type: integer}}
  responses:
    Allocated:
      description: The game server.
      headers:
        allocrouter-cluster: {required: true, description: "The cluster that served, percent-encoded.", schema: {type: string}}
        allocrouter-choice: {description: "Its place among the preferences or latency steps, from 1.", schema: {type: integer}}
        allocrouter-replayed: {description: The answer is that of another call with this key., schema: {type: boolean}}
        allocrouter-unconfirmed: {description: No cluster has confirmed that the match still runs., schema: {type: boolean}}
        allocrouter-target-namespace: {description: The namespace of a game server that was found., schema: {type: string}}
        allocrouter-waited: {$ref: "#/components/headers/Waited"}
      content:
        application/json:
          schema: {$ref: "#/components/schemas/AllocationResponse"}
    Pending:
      description: The key is waiting for a game server. Ask again within a minute, or its ticket ends.
      headers:
        Location: {required: true, description: Where to ask., schema: {type: string}}
        Preference-Applied: {schema: {type: string, enum: [respond-async]}}
        Retry-After: {$ref: "#/components/headers/RetryAfter"}
        allocrouter-reason: {$ref: "#/components/headers/Reason"}
        allocrouter-waited: {$ref: "#/components/headers/Waited"}
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Ticket"}
    Invalid:
      description: The request is invalid. Repeating it cannot help.
      headers:
        allocrouter-reason: {$ref: "#/components/headers/Reason"}
        allocrouter-waited: {$ref: "#/components/headers/Waited"}
      content: {application/json: {schema: {$ref: "#/components/schemas/Error"}}}
    Untrusted:
      description: The token or the certificate is bad or missing.
      headers:
        WWW-Authenticate: {schema: {type: string}}
      content: {application/json: {schema: {$ref: "#/components/schemas/Error"}}}
    Forbidden:
      description: No grant allows this.
      content: {application/json: {schema: {$ref: "#/components/schemas/Error"}}}
    NotFound:
      description: The key has no game server.
      headers:
        allocrouter-reason: {$ref: "#/components/headers/Reason"}
      content: {application/json: {schema: {$ref: "#/components/schemas/Error"}}}
    Conflict:
      description: The key was released while the call waited (CANCELED), the server to release may host other matches (SHARED), or Agones was too busy.
      headers:
        allocrouter-reason: {$ref: "#/components/headers/Reason"}
        allocrouter-waited: {$ref: "#/components/headers/Waited"}
      content: {application/json: {schema: {$ref: "#/components/schemas/Error"}}}
    Ended:
      description: The key's match has ended.
      headers:
        allocrouter-reason: {$ref: "#/components/headers/Reason"}
        allocrouter-waited: {$ref: "#/components/headers/Waited"}
      content: {application/json: {schema: {$ref: "#/components/schemas/Error"}}}
    NoRegion:
      description: No region is within the last latency limit.
      headers:
        allocrouter-reason: {$ref: "#/components/headers/Reason"}
        allocrouter-waited: {$ref: "#/components/headers/Waited"}
      content: {application/json: {schema: {$ref: "#/components/schemas/Error"}}}
    NoCapacity:
      description: No cluster has a matching game server, or the wait has ended without one.
      headers:
        allocrouter-reason: {$ref: "#/components/headers/Reason"}
        allocrouter-waited: {$ref: "#/components/headers/Waited"}
      content: {application/json: {schema: {$ref: "#/components/schemas/Error"}}}
    Unknown:
      description: No policy serves the request (NO_POLICY), or a server may have been allocated (OUTCOME_UNKNOWN), so repeat the call with its key.
      headers:
        allocrouter-reason: {$ref: "#/components/headers/Reason"}
        allocrouter-waited: {$ref: "#/components/headers/Waited"}
      content: {application/json: {schema: {$ref: "#/components/schemas/Error"}}}
    Unavailable:
      description: Nothing was allocated. Try again.
      headers:
        allocrouter-reason: {$ref: "#/components/headers/Reason"}
        allocrouter-waited: {$ref: "#/components/headers/Waited"}
        Retry-After: {$ref: "#/components/headers/RetryAfter"}
      content: {application/json: {schema: {$ref: "#/components/schemas/Error"}}}
    TimedOut:
      description: The deadline passed. The reason says whether a server may have been allocated.
      headers:
        allocrouter-reason: {$ref: "#/components/headers/Reason"}
        allocrouter-waited: {$ref: "#/components/headers/Waited"}
      content: {application/json: {schema: {$ref: "#/components/schemas/Error"}}}
  schemas:
    Integer: {type: integer, format: int64}
    Strings: {type: object, additionalProperties: {type: string}}
    AllocationRequest:
      description: Asks for one game server. An empty one takes any that is Ready.
      type: object
      properties:
        namespace: {type: string, description: "Picks the policies. The default is the server's."}
        gameServerSelectors: {type: array, items: {$ref: "#/components/schemas/GameServerSelector"}, description: "Tried in order."}
        scheduling: {type: string, enum: [Packed, Distributed]}
        priorities: {type: array, items: {$ref: "#/components/schemas/Priority"}}
        metadata: {$ref: "#/components/schemas/MetaPatch"}
        counters: {type: object, additionalProperties: {$ref: "#/components/schemas/CounterAction"}}
        lists: {type: object, additionalProperties: {$ref: "#/components/schemas/ListAction"}}
        multiClusterSetting: {$ref: "#/components/schemas/MultiClusterSetting"}
        requiredGameServerSelector: {deprecated: true, allOf: [{$ref: "#/components/schemas/GameServerSelector"}]}
        preferredGameServerSelectors: {type: array, items: {$ref: "#/components/schemas/GameServerSelector"}, deprecated: true}
        metaPatch: {deprecated: true, allOf: [{$ref: "#/components/schemas/MetaPatch"}]}
    GameServerSelector:
      description: Matches the game servers that meet all of its conditions.
      type: object
      properties:
        matchLabels: {$ref: "#/components/schemas/Strings"}
        matchExpressions: {type: array, items: {$ref: "#/components/schemas/LabelMatchExpressions"}}
        gameServerState: {type: string, enum: [READY, ALLOCATED]}
        counters: {type: object, additionalProperties: {$ref: "#/components/schemas/CounterSelector"}}
        lists: {type: object, additionalProperties: {$ref: "#/components/schemas/ListSelector"}}
    LabelMatchExpressions:
      type: object
      properties:
        key: {type: string}
        operator: {type: string, enum: [In, NotIn, Exists, DoesNotExist]}
        values: {type: array, items: {type: string}}
    CounterSelector:
      description: A maximum of 0 means no limit.
      type: object
      properties:
        minCount: {$ref: "#/components/schemas/Integer"}
        maxCount: {$ref: "#/components/schemas/Integer"}
        minAvailable: {$ref: "#/components/schemas/Integer"}
        maxAvailable: {$ref: "#/components/schemas/Integer"}
    ListSelector:
      description: A maximum of 0 means no limit.
      type: object
      properties:
        containsValue: {type: string}
        minAvailable: {$ref: "#/components/schemas/Integer"}
        maxAvailable: {$ref: "#/components/schemas/Integer"}
    Priority:
      description: Sorts game servers by the room left in a counter or a list.
      type: object
      properties:
        type: {type: string, enum: [Counter, List]}
        key: {type: string}
        order: {type: string, enum: [Ascending, Descending]}
    MetaPatch:
      description: Written to the game server as it is allocated.
      type: object
      properties:
        labels: {$ref: "#/components/schemas/Strings"}
        annotations: {$ref: "#/components/schemas/Strings"}
    CounterAction:
      type: object
      properties:
        action: {type: string, enum: [Increment, Decrement]}
        amount: {$ref: "#/components/schemas/Integer"}
        capacity: {$ref: "#/components/schemas/Integer"}
    ListAction:
      type: object
      properties:
        addValues: {type: array, items: {type: string}}
        deleteValues: {type: array, items: {type: string}}
        capacity: {$ref: "#/components/schemas/Integer"}
    MultiClusterSetting:
      type: object
      properties:
        enabled: {type: boolean, description: "A server that has a local allocator routes only when this is set."}
        policySelector: {$ref: "#/components/schemas/LabelSelector"}
    LabelSelector:
      type: object
      properties:
        matchLabels: {$ref: "#/components/schemas/Strings"}
    AllocationResponse:
      type: object
      properties:
        gameServerName: {type: string}
        address: {type: string}
        ports: {type: array, items: {$ref: "#/components/schemas/GameServerStatusPort"}}
        addresses: {type: array, items: {$ref: "#/components/schemas/GameServerStatusAddress"}}
        nodeName: {type: string}
        source: {type: string, description: "The endpoint that served, or local."}
        metadata: {$ref: "#/components/schemas/GameServerMetadata"}
        counters: {type: object, additionalProperties: {$ref: "#/components/schemas/CounterStatus"}}
        lists: {type: object, additionalProperties: {$ref: "#/components/schemas/ListStatus"}}
    GameServerStatusPort:
      type: object
      properties:
        name: {type: string}
        port: {type: integer, format: int32}
    GameServerStatusAddress:
      type: object
      properties:
        type: {type: string}
        address: {type: string}
    GameServerMetadata:
      type: object
      properties:
        labels: {$ref: "#/components/schemas/Strings"}
        annotations: {$ref: "#/components/schemas/Strings"}
    CounterStatus:
      type: object
      properties:
        count: {type: string, nullable: true, description: A number as text.}
        capacity: {type: string, nullable: true, description: A number as text.}
    ListStatus:
      type: object
      properties:
        values: {type: array, items: {type: string}}
        capacity: {type: string, nullable: true, description: A number as text.}
    Ticket:
      type: object
      required: [place, message]
      additionalProperties: false
      properties:
        place: {type: integer, description: "Its place in line, from 1, or 0 if it is not known yet."}
        message: {type: string}
    Error:
      type: object
      required: [code, message, details]
      additionalProperties: false
      properties:
        code: {type: integer, description: "The gRPC code."}
        message: {type: string}
        details: {type: array, items: {}, maxItems: 0}
