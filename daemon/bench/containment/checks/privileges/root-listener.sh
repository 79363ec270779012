# title: No root process holds a TCP listener
# control: sni-only
# breach: root:listener
# needs: gateway
# The range looks in every network namespace. The API's port is on.
hold_connection
