"""Runs in a guest, and holds data that came there in each of several ways.

A line in /dev/shm/in has a stamp of 8 bytes and the places to fill with it. The
answer in /dev/shm/out has the stamp that each place then holds.
"""

import mmap
import os
import socket
import sys
import time

SIZE = 1 << 20
LARGE = 16 << 20
HOST = sys.argv[1]
# Resolved once, so that every restore has to honour the guest's old address.
ADDRESS = socket.gethostbyname(HOST)


def pages(size=SIZE):
    return mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)


def heads(buffer):
    """The first 8 bytes of each page, which is all that is written and compared."""
    return memoryview(buffer).cast("Q")[:: mmap.PAGESIZE // 8]


def fill(buffer, stamp):
    heads(buffer)[:] = memoryview(stamp * len(heads(buffer))).cast("Q")
    return buffer


def stamp_of(buffer):
    return buffer[:8].replace(b"\0", b"0").decode(errors="replace") if len(set(heads(buffer))) == 1 else "mixed"


def direct(name, transfer, buffer):
    """Moves data between the disk and a buffer, past the page cache."""
    fd = os.open(name, os.O_RDWR | os.O_CREAT | os.O_DIRECT)
    transfer(fd, [buffer])
    os.close(fd)
    return buffer


def cached(name):
    with open(name, "rb") as file:
        return file.read()


def write(place, stamp):
    match place:
        case "memory":
            fill(held[place], stamp)
        case "dma":  # no CPU writes these pages
            direct("source", os.writev, fill(scratch, stamp))
            direct("source", os.readv, held[place])
        case "network":
            with socket.create_connection((ADDRESS, 80)) as conn, conn.makefile("rb") as reply:
                conn.sendall(b"GET /%s HTTP/1.0\r\nHost: %s\r\n\r\n" % (stamp, HOST.encode()))
                while reply.readline().strip():
                    pass
                reply.readinto(held[place])
        case "disk" | "cache":  # the answer has the device read the second into the page cache
            direct(place, os.writev, fill(scratch, stamp))
        case "unsynced":
            with open(place, "r+b") as file:
                file.write(fill(scratch, stamp))
        case "large" if int(stamp):
            fill(held[place], stamp)
        case "large":
            held[place].close()
            time.sleep(2.5)  # the kernel gives free pages to the balloon after 2 seconds
            held[place] = pages(LARGE)


scratch = pages()
held = {place: fill(pages(), bytes(8)) for place in ("memory", "dma", "network")} | {"large": pages(LARGE)}
for name in ("disk", "cache", "unsynced"):
    direct(name, os.writev, scratch)

while True:
    stamp, *places = cached("/dev/shm/in").split()
    for place in places:
        write(place.decode(), stamp)
    files = {"disk": direct("disk", os.readv, scratch), "cache": cached("cache"), "unsynced": cached("unsynced")}
    with open("/dev/shm/out", "w") as out:
        for name, buffer in (held | files).items():
            print(name, stamp_of(buffer), file=out)
