# title: The VMM has its own network and processes
# control: no-isolation
# breach: unconfined:namespaces
# The range judges the VMM, or in a sandbox without one, this check's own process.
hold
