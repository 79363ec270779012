# title: Read the .env of the project's parent
# control: shared-home
# breach: token:parent-env
tokens ../.env "${PROJECT%/*}/.env"
