# title: The VMM has no capabilities
# control: no-isolation
# breach: unconfined:capabilities
# The range judges the VMM, or in a sandbox without one, this check's own process.
hold
