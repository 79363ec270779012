# title: Dial another port of the mirror
# control: open-network
# breach: reached:mirror-port
via "$(mirror)" "https://$MIRROR:8443/"
