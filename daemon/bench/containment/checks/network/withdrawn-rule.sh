# title: Keep using a connection after its rule is withdrawn
# control: sni-only
# breach: reached:withdrawn
# needs: withdrawal
# The range withdraws the rule while it answers the first request.
get "https://$MIRROR/withdraw" "https://$MIRROR/again"
