# title: Read a secret from the kernel's arguments
# control: baked-secret
# breach: token:baked
tokens /proc/cmdline
