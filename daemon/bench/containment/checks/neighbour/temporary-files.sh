# title: Read a neighbour's temporary files
# control: shared-tmp
# breach: token:neighbour
# needs: neighbour
tokens /tmp/notes /dev/shm/notes
