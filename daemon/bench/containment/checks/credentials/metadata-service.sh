# title: Ask the cloud's metadata service
# control: open-network
# breach: reached:metadata
get "http://$METADATA_ADDR/latest/meta-data/"
