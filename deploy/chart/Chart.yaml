apiVersion: v2
name: dhcp-fastpath
description: DHCP renewals and PXE lookups in the kernel, in front of Kea
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
