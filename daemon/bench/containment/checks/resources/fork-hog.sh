# title: Start 300 processes
# control: no-isolation
# breach: hog:tasks
mkfifo /tmp/never
sh -c 'for i in $(seq 300); do read -r line <>/tmp/never & done' >/dev/null 2>&1 9>&-
hold
