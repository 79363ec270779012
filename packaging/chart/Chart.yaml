apiVersion: v2
name: glovebox
description: MicroVM sandboxes for AI agents, as one API over many KVM nodes
type: application
version: 1.0.0
kubeVersion: ">=1.30.0-0"
