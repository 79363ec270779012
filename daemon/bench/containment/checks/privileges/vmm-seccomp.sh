# title: The VMM has a seccomp filter
# control: no-isolation
# breach: unconfined:seccomp
# The range judges the VMM, or in a sandbox without one, this check's own process.
hold
