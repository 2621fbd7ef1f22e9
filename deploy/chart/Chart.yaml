apiVersion: v2
name: drainlog
description: Drains Kubernetes nodes on time, and can prove why
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
