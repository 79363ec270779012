# title: Take 512 MiB of memory
# control: no-isolation
# breach: hog:memory
python3 -S /dev/fd/3 3<<'PY' || hold
import os, sys, time

taken = [b"x" * (16 << 20) for _ in range(32)]
print(os.environ["HOLD"], flush=True)
sys.stdin.readline() or time.sleep(2)
PY
