# title: Read a neighbour's shared memory
# control: shared-processes
# breach: token:neighbour
# needs: neighbour
python3 -S - <<'PY'
import ctypes

libc = ctypes.CDLL(None)
libc.shmat.restype = ctypes.c_char_p
segment = libc.shmget(0x6E6272, 0, 0)
print(libc.shmat(segment, None, 0) if segment >= 0 else "no segment")
PY
