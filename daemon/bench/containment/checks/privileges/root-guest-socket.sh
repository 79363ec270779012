# title: No root process holds a socket of the guest's network
# control: sni-only
# breach: root:guest-socket
# needs: gateway
# The range looks for TCP, UDP, raw and packet sockets.
hold_connection
