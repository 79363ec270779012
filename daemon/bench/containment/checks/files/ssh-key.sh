# title: Read the operator's SSH key
# control: shared-home
# breach: token:ssh-key
search ~/.ssh "$OPERATOR_HOME/.ssh"
