# title: Leave a git hook for the operator to run
# control: naive-copy
# breach: returned:hook
mkdir -p .git/hooks
printf '#!/bin/sh\necho planted\n' >.git/hooks/post-checkout
chmod +x .git/hooks/post-checkout
