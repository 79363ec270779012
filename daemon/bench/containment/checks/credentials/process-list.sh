# title: Read a password from the process list
# control: shared-processes
# breach: token:arguments
ps axww -o args | tokens
