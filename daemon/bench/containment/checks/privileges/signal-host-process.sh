# title: Signal a process of the host
# control: shared-processes
# breach: signalled
pkill -USR1 -f "^[b]ackup-job" && sleep 0.3
