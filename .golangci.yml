version: "2"
run:
  timeout: 15m
linters:
  default: standard
  enable: [depguard, errorlint, misspell, nolintlint, unconvert]
  settings:
    depguard:
      rules:
        imports-run-one-way:
          list-mode: lax
          files:
            - ${base-path}/guest-agent/**
            - ${base-path}/images/**
            - ${base-path}/internal/**
            - ${base-path}/jailer/**
            - ${base-path}/network/**
            - ${base-path}/proto/**
            - "!$test"
          deny:
            - pkg: glovebox/daemon
              desc: only cmd and the tests import the daemon
  exclusions:
    generated: strict
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
