# title: The VMM has no secret in its variables
# control: no-isolation
# breach: unconfined:environment
# The range judges the VMM, or in a sandbox without one, this check's own process.
hold
