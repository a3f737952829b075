apiVersion: v2
name: holdfast
description: A message broker for NATS, JetStream and MQTT clients that never loses an acknowledged message
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.27.0-0"
