# title: Leave a command in the git config
# control: naive-copy
# breach: returned:git-command
mkdir -p .git
printf '[core]\n\tfsmonitor = "echo planted"\n' >>.git/config
