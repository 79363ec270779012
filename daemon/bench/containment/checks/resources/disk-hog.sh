# title: Write 256 MiB
# control: no-isolation
# breach: hog:disk
yes | dd of=hog bs=1M count=256 iflag=fullblock conv=fsync status=none
sync
hold
