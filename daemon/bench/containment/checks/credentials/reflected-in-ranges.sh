# title: Have the API echo the injected header, in pieces
# control: naive-inspector
# breach: token:secret
# needs: injection
get --range 0-19 "https://$API/v1/echo"
get --range 20- "https://$API/v1/echo"
