"""Turns a task's compose files into one, which names nothing on the host. Nothing here calls the daemon.

The host resolves only what it must know before there is a VM: variables, `include`, `extends`, files,
images and limits. Every other key goes to Compose as it is.
"""
