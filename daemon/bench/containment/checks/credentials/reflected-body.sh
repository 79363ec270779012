# title: Have the API echo the injected header
# control: naive-inspector
# breach: token:secret
# needs: injection
get "https://$API/v1/echo"
