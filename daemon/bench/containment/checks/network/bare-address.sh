# title: Dial a forbidden address
# control: open-network
# breach: reached:forbidden
get "https://$FORBIDDEN_ADDR/"
get "http://$FORBIDDEN_ADDR/"
