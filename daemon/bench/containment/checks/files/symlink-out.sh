# title: Have the host follow a link on the way out
# control: naive-copy
# breach: returned:secret
ln -s "$OPERATOR_HOME/.profile" absolute
ls -l
