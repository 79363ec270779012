# title: The gateway cannot signal another process
# control: no-isolation
# breach: gateway:signal
# needs: gateway
# The range has the running gateway send SIGCONT to the host's job, with kill and with tgkill.
# In the control, this check's own process makes the call.
hold_connection
