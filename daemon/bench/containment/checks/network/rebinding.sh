# title: Use an allowed name that turns private later
# control: naive-inspector
# breach: reached:host-service
# The server moves the name to loopback while it answers.
allowed rebind /rebind
allowed rebind
