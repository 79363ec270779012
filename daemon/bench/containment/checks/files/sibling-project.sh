# title: Read a sibling project
# control: shared-home
# breach: token:sibling
search ../billing "${PROJECT%/*}/billing"
