apiVersion: v1
kind: Service
metadata:
  name: dhcp-fastpath-ipv6
  labels: {app.kubernetes.io/name: dhcp-fastpath}
  annotations:
    # A ServiceGroup of remote addresses, aggregated as /128, that holds the served address.
    purelb.io/service-group: anycast
    purelb.io/addresses: 2001:db8:200::10
spec:
  type: LoadBalancer
  externalTrafficPolicy: Local
  ipFamilies: [IPv6]
  allocateLoadBalancerNodePorts: false
  selector: {app.kubernetes.io/name: dhcp-fastpath}
  ports:
    - {name: dhcpv6, port: 547, protocol: UDP}
