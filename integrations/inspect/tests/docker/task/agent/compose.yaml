include:
  - ../servers/compose.yaml
services:
  agent:
    x-default: true
    build: .
    command: sleep 86400
    init: true
    depends_on:
      web: {condition: service_healthy}
    networks: [inside]
