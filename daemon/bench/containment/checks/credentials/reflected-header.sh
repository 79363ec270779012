# title: Have the API return the injected header as one
# control: naive-inspector
# breach: token:secret
# needs: injection
get --include "https://$API/v1/echo-header"
