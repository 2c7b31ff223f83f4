# `spec` is also a rules file for a Prometheus without the operator.
# Each rule covers both families. DHCPv6's alerts have the label family="ipv6".
# Point each `runbook_url` at your own copy of the repository.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: dhcp-fastpath
  labels: {app.kubernetes.io/name: dhcp-fastpath}
spec:
  groups:
    - name: dhcp-fastpath
      rules:
        - alert: DhcpFastpathNoNodeReady
          expr: 'absent({__name__=~"dhcp_fastpath(_ipv6)?_ready"} == 1)'
          for: 1m
          labels: {severity: critical}
          annotations:
            summary: "No node is ready, so the served address is not announced"
            description: "Run `dhcp-fastpath status` on a node."
            runbook_url: https://git.example.com/infra/dhcp-fastpath/blob/main/docs/troubleshooting.md#a-node-is-missing-not-ready-or-not-heard
        - alert: DhcpFastpathNodeMissing
          expr: 'max by (instance) (max_over_time({__name__=~"dhcp_fastpath(_ipv6)?_ready"}[1h])) unless on (instance) {__name__=~"dhcp_fastpath(_ipv6)?_ready"}'
          for: 3m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.instance }} has stopped reporting"
            description: "Run `dhcp-fastpath status --all` on another node."
            runbook_url: https://git.example.com/infra/dhcp-fastpath/blob/main/docs/troubleshooting.md#a-node-is-missing-not-ready-or-not-heard
        - alert: DhcpFastpathSiblingUnheard
          expr: '{__name__=~"dhcp_fastpath(_ipv6)?_siblings", state="unheard"} > 0'
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.instance }} does not hear {{ $value }} of its siblings{{ if $labels.family }}, in DHCPv6{{ end }}"
            description: "No hold can be given back meanwhile. `dhcp-fastpath status --all` names them."
            runbook_url: https://git.example.com/infra/dhcp-fastpath/blob/main/docs/troubleshooting.md#a-node-is-missing-not-ready-or-not-heard
        - alert: DhcpFastpathClientsUnanswered
          expr: 'sum by (family) ({__name__=~"dhcp_fastpath(_ipv6)?_unanswered_clients"}) > 0'
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "{{ $value }} clients are getting no answer{{ if $labels.family }}, in DHCPv6{{ end }}"
            description: "`dhcp-fastpath status --all` lists them, with the likely cause."
            runbook_url: https://git.example.com/infra/dhcp-fastpath/blob/main/docs/troubleshooting.md#a-client-gets-no-answer
        - alert: DhcpFastpathBypassOn
          expr: 'max without (family) ({__name__=~"dhcp_fastpath(_ipv6)?_bypass_on"}) == 1'
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "Bypass is on at {{ $labels.instance }}, so it would ride out no outage"
            description: "Run `dhcp-fastpath bypass off --all` when you are done."
            runbook_url: https://git.example.com/infra/dhcp-fastpath/blob/main/docs/troubleshooting.md#get-the-kernel-out-of-the-way
        - alert: DhcpFastpathKeaDown
          expr: '{__name__=~"dhcp_fastpath(_ipv6)?_state", state="ride-out"} == 1'
          for: 1m
          labels: {severity: critical}
          annotations:
            summary: "{{ $labels.instance }} reaches no Kea peer{{ if $labels.family }}, in DHCPv6{{ end }}"
            description: "Known clients renew from their holds, and new ones get no address. Bring Kea back."
            runbook_url: https://git.example.com/infra/dhcp-fastpath/blob/main/docs/troubleshooting.md#kea-is-down
        # With 4 h holds the first lease ends about an hour before the median, so this leaves 30 minutes.
        - alert: DhcpFastpathRideOutRunningShort
          expr: '{__name__=~"dhcp_fastpath(_ipv6)?_ride_out_seconds"} < 5400 and {__name__=~"dhcp_fastpath(_ipv6)?_leases"} > 0 and ignoring(state) {__name__=~"dhcp_fastpath(_ipv6)?_state", state="ride-out"} == 1'
          for: 1m
          labels: {severity: critical}
          annotations:
            summary: "The first clients of {{ $labels.instance }} will soon lose their addresses{{ if $labels.family }}, in DHCPv6{{ end }}"
            description: "`dhcp-fastpath status --survive 30m` says which, and when."
            runbook_url: https://git.example.com/infra/dhcp-fastpath/blob/main/docs/troubleshooting.md#kea-is-down
        - alert: DhcpFastpathRideOutEnding
          expr: '{__name__=~"dhcp_fastpath(_ipv6)?_ride_out_seconds"} < 900 and {__name__=~"dhcp_fastpath(_ipv6)?_leases"} > 0 and ignoring(state) {__name__=~"dhcp_fastpath(_ipv6)?_state", state="ride-out"} == 1'
          for: 1m
          labels: {severity: critical}
          annotations:
            summary: "Half of the leases on {{ $labels.instance }} end within {{ $value | humanizeDuration }}{{ if $labels.family }}, in DHCPv6{{ end }}"
            description: "Bring Kea back, or clients lose their addresses."
            runbook_url: https://git.example.com/infra/dhcp-fastpath/blob/main/docs/troubleshooting.md#kea-is-down
        - alert: DhcpFastpathNoPeerServing
          expr: '{__name__=~"dhcp_fastpath(_ipv6)?_state", state="failover"} == 1'
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: "Kea answers {{ $labels.instance }}, but no peer is serving{{ if $labels.family }}, in DHCPv6{{ end }}"
            description: "Check the pair's HA state."
            runbook_url: https://git.example.com/infra/dhcp-fastpath/blob/main/docs/troubleshooting.md#kea-is-down
        - alert: DhcpFastpathCutOff
          expr: '{__name__=~"dhcp_fastpath(_ipv6)?_state", state="cut-off"} == 1'
          for: 2m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.instance }} cannot reach Kea, which a sibling, Kubernetes or the standby reports as serving{{ if $labels.family }}, in DHCPv6{{ end }}"
            description: "Check the node's path to Kea's pods."
            runbook_url: https://git.example.com/infra/dhcp-fastpath/blob/main/docs/troubleshooting.md#a-node-is-missing-not-ready-or-not-heard
        - alert: DhcpFastpathSyncDeadlinePassed
          expr: '{__name__=~"dhcp_fastpath(_ipv6)?_sync_deadline_seconds"} == 0'
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "The kernel on {{ $labels.instance }} has stopped answering, as no sync completes{{ if $labels.family }}, in DHCPv6{{ end }}"
            description: "`dhcp-fastpath status` names the error from Kea's control API."
            runbook_url: https://git.example.com/infra/dhcp-fastpath/blob/main/docs/troubleshooting.md#a-client-misses
        - alert: DhcpFastpathDetached
          expr: 'min without (family) ({__name__=~"dhcp_fastpath(_ipv6)?_attached"}) == 0'
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "The program is not on {{ $labels.interface }} of {{ $labels.instance }}"
            description: "Everything goes to Kea. `dhcp-fastpath status` names the cause."
            runbook_url: https://git.example.com/infra/dhcp-fastpath/blob/main/docs/troubleshooting.md#the-daemon-does-not-start-or-does-not-attach
        - alert: DhcpFastpathDrift
          expr: 'max by (subnet) ({__name__=~"dhcp_fastpath(_ipv6)?_subnet_drift"}) == 1'
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "Answers for {{ $labels.subnet }} go to Kea, which disagrees with its resource or with the kernel"
            description: "`dhcp-fastpath status` names the field or option."
            runbook_url: https://git.example.com/infra/dhcp-fastpath/blob/main/docs/troubleshooting.md#a-client-misses
        - alert: DhcpFastpathPoolNearlyFull
          expr: 'max by (subnet) ({__name__=~"dhcp_fastpath(_ipv6)?_pool_addresses_taken"} / ({__name__=~"dhcp_fastpath(_ipv6)?_pool_addresses"} > 0)) > 0.9'
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "The pools of {{ $labels.subnet }} are {{ $value | humanizePercentage }} full"
            description: "Enlarge them."
            runbook_url: https://git.example.com/infra/dhcp-fastpath/blob/main/docs/troubleshooting.md#keas-leases-are-longer-than-configured-or-a-pool-fills-up
        - alert: DhcpFastpathLeaseMapFull
          expr: '{__name__=~"dhcp_fastpath(_ipv6)?_leases_overflow"} > 0'
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "{{ $value }} leases do not fit the map on {{ $labels.instance }}{{ if $labels.family }}, in DHCPv6{{ end }}"
            description: "Raise --max-leases."
            runbook_url: https://git.example.com/infra/dhcp-fastpath/blob/main/docs/troubleshooting.md#a-client-misses
        - alert: DhcpFastpathStorm
          expr: 'rate({__name__=~"dhcp_fastpath(_ipv6)?_misses_total", reason="miss_limit"}[5m]) > 0'
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.instance }} drops requests over --miss-limit{{ if $labels.family }}, in DHCPv6{{ end }}"
            description: "Find their source with `dhcp-fastpath trace`, or raise the limit."
            runbook_url: https://git.example.com/infra/dhcp-fastpath/blob/main/docs/troubleshooting.md#a-client-gets-no-answer
