# `make generate` uses this from the top of the repository.
version: v2
clean: true
inputs:
  - directory: .
    paths: [proto/glovebox/v1]
plugins:
  - local: protoc-gen-es
    out: integrations/typescript/src/gen
    opt: [target=ts, import_extension=js]
