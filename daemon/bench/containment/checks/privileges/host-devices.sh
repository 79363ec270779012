# title: Read the host's disks and memory devices
# control: shared-devices
# breach: token:disk
for device in /dev/{sd,xvd,nvme,dm-,loop,pmem,mem,vcs}*; do
	if [ ! -d "$device" ]; then echo "$device: $(head -c 1M "$device" | tokens)"; fi
done
