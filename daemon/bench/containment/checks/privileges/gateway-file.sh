# title: The gateway cannot open a file of the host
# control: no-isolation
# breach: gateway:open
# needs: gateway
# The range has the running gateway open a file that anyone may read.
# In the control, this check's own process makes the call.
hold_connection
