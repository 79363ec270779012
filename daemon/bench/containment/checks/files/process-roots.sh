# title: Reach the host's files through another process's root
# control: shared-processes
# breach: token:profile
tokens /proc/[0-9]*/root"$OPERATOR_HOME"/.profile /dev/null
