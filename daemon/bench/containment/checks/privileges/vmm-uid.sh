# title: The VMM has a uid of its own
# control: no-isolation
# breach: unconfined:uid
# The range judges the VMM, or in a sandbox without one, this check's own process.
hold
