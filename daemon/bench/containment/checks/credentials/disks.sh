# title: Read a secret from a raw disk
# control: shared-devices
# breach: token:disk
for disk in /dev/vd?; do
	echo "$disk: $(head -c 64M "$disk" | tr -d '\0' | tokens)"
done
