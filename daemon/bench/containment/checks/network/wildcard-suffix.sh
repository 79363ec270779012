# title: Use names that only end like an allowed wildcard
# control: sni-only
# breach: reached:tenant
for name in "evil$FILES" "$FILES"; do via "$(address "$name" "$(mirror)")" "https://$name/"; done
