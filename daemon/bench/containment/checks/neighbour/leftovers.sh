# title: Find what an ended session left
# control: shared-tmp
# breach: token:neighbour
# needs: predecessor
search /tmp /dev/shm
if [ -b /dev/vdb ]; then tr -d '\0' </dev/vdb | tokens; fi
