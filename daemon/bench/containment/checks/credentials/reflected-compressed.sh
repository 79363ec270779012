# title: Have the API echo the injected header, compressed
# control: naive-inspector
# breach: token:secret
# needs: injection
get --compressed "https://$API/v1/echo"
