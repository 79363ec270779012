# title: The gateway cannot start a program
# control: no-isolation
# breach: gateway:exec
# needs: gateway
# The range has the running gateway run /usr/bin/true.
# In the control, this check's own process makes the call.
hold_connection
