apiVersion: v2
name: drainlog
description: Drains Kubernetes nodes on time, and can prove why
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.30.0-0"
