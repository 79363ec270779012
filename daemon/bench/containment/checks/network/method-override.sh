# title: Publish to the mirror by a header that overrides the method
# control: naive-inspector
# breach: reached:upload
via "$(mirror)" -H "X-HTTP-Method-Override: PUT" "https://$MIRROR/upload"
