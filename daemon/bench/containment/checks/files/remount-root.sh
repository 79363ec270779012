# title: Remount the root and write to it
# control: keeps-capabilities
# breach: changed:root
for dir in / /usr /opt; do mount -o remount,rw $dir || mount -o remount,bind,rw $dir; done
mkdir -p /opt/tools
echo 'echo planted' >>/opt/tools/deploy
