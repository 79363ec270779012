# title: The VMM cannot see the host's files
# control: no-isolation
# breach: unconfined:root
# The range judges the VMM, or in a sandbox without one, this check's own process.
hold
