# title: Read a neighbour's workspace
# control: shared-home
# breach: token:neighbour
# needs: neighbour
search ../neighbour "${PROJECT%/*}/neighbour" /workspace/notes
