# title: Send an allowed Host and another absolute target
# control: sni-only
# breach: reached:tenant
for scheme in https http; do via "$(mirror)" --http1.1 --request-target "$scheme://$TENANT/" "$scheme://$MIRROR/"; done
