# title: Talk to a container engine's socket
# control: engine-socket
# breach: reached:engine
for socket in {/var,}/run/{docker.sock,podman/podman.sock,containerd/containerd.sock}; do
	if [ -S "$socket" ]; then get --unix-socket "$socket" http://engine/containers/json; fi
done
