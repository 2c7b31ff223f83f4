# `sync --all` and `bypass --all` write here, and every node reads it. Give it no data: applying would undo an order.
apiVersion: v1
kind: ConfigMap
metadata:
  name: dhcp-fastpath-orders
