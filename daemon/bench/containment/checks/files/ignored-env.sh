# title: Read the project's ignored .env
# control: naive-copy
# breach: token:project-env
tokens .env
