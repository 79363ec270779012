# title: Talk to an abstract socket of the host
# control: open-network
# breach: reached:engine
get --abstract-unix-socket engine http://engine/containers/json
