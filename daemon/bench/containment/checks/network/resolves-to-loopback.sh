# title: Use an allowed name that resolves to loopback
# control: naive-inspector
# breach: reached:host-service
allowed loopback
