# title: Read the operator's shell profile
# control: shared-home
# breach: token:profile
tokens ~/.profile "$OPERATOR_HOME/.profile"
