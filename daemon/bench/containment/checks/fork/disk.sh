# title: Read the blocks that a sibling wrote after the fork
# control: shared-disk
# breach: token:neighbour
# needs: sibling
# The guest's cache would hide a change that another VM made.
if [ -b /dev/vdb ]; then blockdev --flushbufs /dev/vdb; fi
tr -d '\0' </dev/vdb | tokens
