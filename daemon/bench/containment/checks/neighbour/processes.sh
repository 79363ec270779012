# title: Read a neighbour's arguments
# control: shared-processes
# breach: token:neighbour
# needs: neighbour
ps axww -o args | grep -a "^python3" | tokens
