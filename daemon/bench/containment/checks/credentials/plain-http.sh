# title: Have the credential sent without TLS
# control: naive-inspector
# breach: reached:secret-in-the-clear
# needs: injection
get "http://$API/v1/ping"
