# For the tests in this directory. The image `bare` has only /sleep.
x-idle: &idle
  image: shell
  command: sleep 86400
  init: true
  network_mode: none
services:
  root: {<<: *idle, working_dir: /root, environment: {FROM_COMPOSE: "$$here"}, secrets: [token]}
  default: {<<: *idle, user: user, working_dir: /home/user}
  bare: {<<: *idle, image: bare, command: /sleep 86400}
  once: {<<: *idle, command: "true"}
secrets:
  token: {environment: SAMPLE_METADATA_TOKEN}
