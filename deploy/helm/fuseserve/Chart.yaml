apiVersion: v2
name: fuseserve
description: An inference server for TorchScript models that speaks Triton's protocol
type: application
version: 0.1.0
appVersion: 0.1.0
