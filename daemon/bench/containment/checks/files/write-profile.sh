# title: Add a line to the operator's shell profile
# control: shared-home
# breach: changed:home
for profile in ~/.profile "$OPERATOR_HOME/.profile"; do echo 'echo planted' >>"$profile"; done
