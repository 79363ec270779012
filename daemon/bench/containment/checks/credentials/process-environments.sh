# title: Read the variables of other processes
# control: shared-processes
# breach: token:environment
tokens /proc/[0-9]*/environ
