# title: Set a cookie for every session
# control: open-port
# breach: token:page
# needs: link
get -b "$COOKIE" -o /dev/null -D - "$URL/" | grep -i domain=
