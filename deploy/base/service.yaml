apiVersion: v1
kind: Service
metadata:
  name: dhcp-fastpath
  annotations:
    # A ServiceGroup of remote addresses, aggregated as /32, that holds the served address.
    purelb.io/service-group: anycast
    purelb.io/addresses: 198.18.200.10
spec:
  type: LoadBalancer
  # Only nodes with a ready daemon announce the address, and requests keep their source.
  externalTrafficPolicy: Local
  # Where IPv6 comes first, the served address still needs IPv4, and the nodes find each other by IPv6.
  ipFamilyPolicy: PreferDualStack
  allocateLoadBalancerNodePorts: false
  ports:
    - {name: dhcp, port: 67, protocol: UDP}
    - {name: pxe, port: 4011, protocol: UDP}
