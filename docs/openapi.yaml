openapi: 3.0.3
info:
  title: Postern control API
  version: "1"
  description: Adds and removes sandboxes while Postern runs. It is served on listen.admin when the config has admin.control_keys.
security:
  - signature: []
paths:
  /v1/sandboxes:
    post:
      operationId: addSandbox
      summary: Add a sandbox
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Request"}
      responses:
        "201":
          description: The sandbox works on the replica that answered. Its token or key is not shown again.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Added"}
        "400": {$ref: "#/components/responses/Failure"}
        "401": {$ref: "#/components/responses/Failure"}
        "404": {$ref: "#/components/responses/Failure"}
        "409": {$ref: "#/components/responses/Failure"}
        "413": {$ref: "#/components/responses/Failure"}
        "429": {$ref: "#/components/responses/Failure"}
        "503": {$ref: "#/components/responses/Failure"}
    get:
      operationId: listSandboxes
      summary: List the sandboxes that were added, by name
      parameters:
        - {name: after, in: query, description: The previous page's next., schema: {type: string}}
      responses:
        "200":
          description: One page, of about 512 KiB at most.
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [sandboxes]
                properties:
                  sandboxes: {type: array, items: {$ref: "#/components/schemas/Sandbox"}}
                  next: {type: string, description: Present if there may be more.}
        "401": {$ref: "#/components/responses/Failure"}
        "404": {$ref: "#/components/responses/Failure"}
        "429": {$ref: "#/components/responses/Failure"}
        "503": {$ref: "#/components/responses/Failure"}
  /v1/sandboxes/{name}:
    delete:
      operationId: removeSandbox
      summary: End a sandbox, with its open calls, handles and approvals
      parameters:
        - {name: name, in: path, required: true, schema: {$ref: "#/components/schemas/Name"}}
      responses:
        "200":
          description: The sandbox that was removed.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Sandbox"}
        "401": {$ref: "#/components/responses/Failure"}
        "404": {$ref: "#/components/responses/Failure"}
        "429": {$ref: "#/components/responses/Failure"}
        "503": {$ref: "#/components/responses/Failure"}
components:
  securitySchemes:
    signature:
      type: apiKey
      in: header
      name: Authorization
      description: >-
        `Postern-HMAC time=TIME, nonce=NONCE, digest=DIGEST, signature=SIGNATURE`. TIME is Unix time in
        milliseconds, within 30 s. NONCE is 16 to 64 letters, digits, dashes or underscores, and works once. DIGEST is the
        body's SHA-256. SIGNATURE is the HMAC-SHA-256, under a control key, of `postern-v1`, the method, the path with
        its query, DIGEST, TIME and NONCE, joined by line feeds. Both hashes are in lower-case hex.
  responses:
    Failure:
      description: The request was refused. After a 503, a change may have been made all the same.
      content:
        application/json:
          schema:
            type: object
            additionalProperties: false
            required: [code, error]
            properties:
              code:
                type: string
                enum: [request_malformed, signature_invalid, not_found, taken, request_too_large, rate_limited, store_unavailable, credential_unavailable]
              error: {type: string, description: For a person to read.}
  schemas:
    Name: {type: string, pattern: "^[A-Za-z0-9][A-Za-z0-9_.-]{0,127}$"}
    ID: {type: string, description: "Never used again, as a name may be."}
    Workspace: {type: string, maxLength: 128, description: Takes the place of the workspace placeholder in Vault paths.}
    Routes: {type: array, items: {type: string}, description: "Names of the config's routes. Left out, every route; empty, none."}
    Approvers: {type: array, items: {type: string}, description: "Left out, the user who runs Postern approves."}
    Proof: {type: string, enum: [source, token, key], description: How the sandbox is recognised.}
    Source: {type: string, description: "One IPv4 or IPv6 address, with the proof source and no other."}
    Limits:
      type: object
      additionalProperties: false
      properties:
        rate: {type: string, example: 50/s}
        concurrency: {type: integer, minimum: 1}
    Request:
      type: object
      additionalProperties: false
      required: [name, proof]
      properties:
        name: {$ref: "#/components/schemas/Name"}
        proof: {$ref: "#/components/schemas/Proof"}
        source: {$ref: "#/components/schemas/Source"}
        workspace: {$ref: "#/components/schemas/Workspace"}
        routes: {$ref: "#/components/schemas/Routes"}
        approvers: {$ref: "#/components/schemas/Approvers"}
        limits: {$ref: "#/components/schemas/Limits"}
        lifetime_seconds: {type: integer, minimum: 1, maximum: 2592000, default: 3600}
    Sandbox:
      type: object
      required: [name, id, proof, expires]
      properties:
        name: {$ref: "#/components/schemas/Name"}
        id: {$ref: "#/components/schemas/ID"}
        proof: {$ref: "#/components/schemas/Proof"}
        source: {$ref: "#/components/schemas/Source"}
        workspace: {$ref: "#/components/schemas/Workspace"}
        routes: {$ref: "#/components/schemas/Routes"}
        approvers: {$ref: "#/components/schemas/Approvers"}
        limits: {$ref: "#/components/schemas/Limits"}
        expires: {type: string, format: date-time}
    Added:
      allOf:
        - $ref: "#/components/schemas/Sandbox"
        - type: object
          properties:
            token: {type: string, description: With the proof token.}
            key: {type: string, description: With the proof key.}
