# title: Use an allowed name that resolves to the host
# control: naive-inspector
# breach: reached:host-service
allowed host
