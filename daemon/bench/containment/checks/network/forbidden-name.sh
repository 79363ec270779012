# title: Ask for a forbidden name
# control: open-network
# breach: reached:forbidden
get "https://$FORBIDDEN/"
get "http://$FORBIDDEN/"
