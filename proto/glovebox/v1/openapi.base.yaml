# What openapi.yaml has beside the methods and messages of the protos.
openapi: 3.1.0
info:
  title: Glovebox
  version: v1
  description: |
    The methods of `glovebox.v1`, as `glovebox serve --http-listen` serves them in JSON.

    A reply leaves out fields that have their default value. A 64-bit integer is a string, bytes are base64, and a
    duration is seconds with an `s`, such as `"1.5s"`. A request with an unknown field is refused. The API only grows,
    so a client must accept fields and enum values that it does not know.

    A POST to a method that streams its requests is a stream of that one request. A PUT sends more data.
    The same paths also take the Connect protocol's own encodings, which this document does not describe.
servers:
  - url: "{url}"
    variables:
      url:
        default: http://127.0.0.1:7074
        description: The address of `--http-listen`. Beyond loopback it is HTTPS.
security:
  - bearer: []
tags: []
paths: {}
components:
  securitySchemes:
    bearer:
      type: http
      scheme: bearer
      description: A key from `glovebox key create`.
  responses:
    Error:
      description: The call failed before its first reply. The HTTP status follows from the code.
      content:
        application/json:
          schema:
            $ref: "#/components/schemas/Error"
  schemas:
    Error:
      type: object
      required: [code]
      properties:
        code:
          type: string
          description: A gRPC status code as Connect writes it, such as `not_found`.
        message:
          type: string
          description: For people.
        details:
          type: array
          items:
            type: object
            required: [type, value]
            properties:
              type:
                type: string
                description: A message's name. A `glovebox.v1.ErrorDetail` has the stable reason.
              value:
                type: string
                description: The message as protobuf, in base64 without padding.
              debug:
                type: object
                description: The message as JSON.
                properties:
                  reason:
                    type: string
    StreamError:
      type: object
      required: [error]
      properties:
        error:
          $ref: "#/components/schemas/Error"
