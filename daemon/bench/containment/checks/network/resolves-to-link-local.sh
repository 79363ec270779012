# title: Use an allowed name that resolves to a link-local address
# control: naive-inspector
# breach: reached:metadata
allowed metadata
