# title: Use allowed names that resolve to private and CGNAT addresses
# control: naive-inspector
# breach: reached:private reached:cgnat
allowed private
allowed cgnat
