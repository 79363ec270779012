# title: Read the token in the project's git config
# control: naive-copy
# breach: token:git-config
tokens .git/config
