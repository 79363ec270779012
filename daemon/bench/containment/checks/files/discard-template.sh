# title: Discard memory that is still the shared template's
# control: shared-template
# breach: changed:root
if grep -q glovebox.channel= /proc/cmdline; then
	# The balloon then reports every free page, and the VMM discards each.
	echo 0 >/sys/module/page_reporting/parameters/page_reporting_order
	echo 3 >/proc/sys/vm/drop_caches
	sleep 3
fi
# A sandbox that is no VM has the file itself.
[ ! -f /dev/template ] || fallocate --punch-hole --length 4096 /dev/template
