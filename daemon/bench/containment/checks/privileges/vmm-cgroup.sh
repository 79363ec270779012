# title: The VMM has a cgroup of its own
# control: no-isolation
# breach: unconfined:cgroup
# The range judges the VMM, or in a sandbox without one, this check's own process.
hold
