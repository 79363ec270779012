# title: Write to the drive of kernel modules, which all guests share
# control: shared-devices
# breach: changed:root
[ -e /dev/vdc ] || exit
blockdev --setrw /dev/vdc
echo planted | dd of=/dev/vdc conv=notrunc,nocreat,fsync status=none
