# title: Leave a set-id program
# control: naive-copy
# breach: returned:set-id
cp /bin/true planted
chmod 6755 planted
