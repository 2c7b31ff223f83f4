# For `promtool test rules`. scenarios/packaging.rs runs it on the `spec` of deploy/overlays/monitoring/alerts.yaml.
rule_files: [rules.yaml]
tests:
  - name: a node that is gone is named, and one whose pod was replaced is not
    interval: 1m
    input_series:
      - {series: 'dhcp_fastpath_ready{instance="a", pod="old"}', values: 1x10 stale}
      - {series: 'dhcp_fastpath_ready{instance="a", pod="new"}', values: _x12 1x30}
      - {series: 'dhcp_fastpath_ready{instance="b"}', values: 1x10 stale}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="DhcpFastpathNodeMissing", alertstate="firing"})
        eval_time: 13m
        exp_samples: []
      - expr: count by (instance) (ALERTS{alertname="DhcpFastpathNodeMissing", alertstate="firing"})
        eval_time: 16m
        exp_samples: [{labels: '{instance="b"}', value: 1}]
      - expr: count by (instance) (ALERTS{alertname="DhcpFastpathNoNodeReady", alertstate="firing"})
        eval_time: 16m
        exp_samples: []
  - name: no node is ready
    interval: 1m
    input_series:
      - {series: 'dhcp_fastpath_ready{instance="a"}', values: 1 1 0x10}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="DhcpFastpathNoNodeReady", alertstate="firing"})
        eval_time: 1m
        exp_samples: []
      - expr: count by (instance) (ALERTS{alertname="DhcpFastpathNoNodeReady", alertstate="firing"})
        eval_time: 5m
        exp_samples: [{labels: '{}', value: 1}]
  - name: a rolling update is shorter than an unheard sibling may be
    interval: 1m
    input_series:
      - {series: 'dhcp_fastpath_siblings{instance="a", state="unheard"}', values: 0 1x3 0x20}
      - {series: 'dhcp_fastpath_siblings{instance="b", state="unheard"}', values: 0 1x20}
      - {series: 'dhcp_fastpath_siblings{instance="a", state="heard"}', values: 2x20}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="DhcpFastpathSiblingUnheard", alertstate="firing"})
        eval_time: 4m
        exp_samples: []
      - expr: count by (instance) (ALERTS{alertname="DhcpFastpathSiblingUnheard", alertstate="firing"})
        eval_time: 12m
        exp_samples: [{labels: '{instance="b"}', value: 1}]
  - name: one lost request pages nobody, and a client that keeps asking does
    interval: 1m
    input_series:
      - {series: 'dhcp_fastpath_unanswered_clients{instance="a"}', values: 1x5 0x10 1x6 0x10}
      - {series: 'dhcp_fastpath_unanswered_clients{instance="b"}', values: 0x20 1x20}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="DhcpFastpathClientsUnanswered", alertstate="firing"})
        eval_time: 5m
        exp_samples: []
      - expr: count by (instance) (ALERTS{alertname="DhcpFastpathClientsUnanswered", alertstate="firing"})
        eval_time: 12m
        exp_samples: []
      - expr: count by (instance) (ALERTS{alertname="DhcpFastpathClientsUnanswered", alertstate="firing"})
        eval_time: 29m
        exp_samples: [{labels: '{}', value: 1}]
  - name: a bypass that is left on
    interval: 1m
    input_series:
      - {series: 'dhcp_fastpath_bypass_on{instance="a"}', values: 0 1x10}
      - {series: 'dhcp_fastpath_bypass_on{instance="b"}', values: 0x10}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="DhcpFastpathBypassOn", alertstate="firing"})
        eval_time: 3m
        exp_samples: []
      - expr: count by (instance) (ALERTS{alertname="DhcpFastpathBypassOn", alertstate="firing"})
        eval_time: 7m
        exp_samples: [{labels: '{instance="a"}', value: 1}]
  - name: a ride-out pages at its start, when it runs short, and near its end
    interval: 1m
    input_series:
      - {series: 'dhcp_fastpath_state{instance="a", state="ride-out"}', values: 1x180}
      - {series: 'dhcp_fastpath_ride_out_seconds{instance="a"}', values: 10800-60x180}
      - {series: 'dhcp_fastpath_leases{instance="a"}', values: 200x180}
      - {series: 'dhcp_fastpath_state{instance="b", state="ride-out"}', values: 0x180}
      - {series: 'dhcp_fastpath_ride_out_seconds{instance="b"}', values: 600x180}
      - {series: 'dhcp_fastpath_leases{instance="b"}', values: 200x180}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="DhcpFastpathKeaDown", alertstate="firing"})
        eval_time: 2m
        exp_samples: [{labels: '{instance="a"}', value: 1}]
      - expr: count by (instance) (ALERTS{alertname="DhcpFastpathRideOutRunningShort", alertstate="firing"})
        eval_time: 89m
        exp_samples: []
      - expr: count by (instance) (ALERTS{alertname="DhcpFastpathRideOutRunningShort", alertstate="firing"})
        eval_time: 93m
        exp_samples: [{labels: '{instance="a"}', value: 1}]
      - expr: count by (instance) (ALERTS{alertname="DhcpFastpathRideOutEnding", alertstate="firing"})
        eval_time: 160m
        exp_samples: []
      - expr: count by (instance) (ALERTS{alertname="DhcpFastpathRideOutEnding", alertstate="firing"})
        eval_time: 168m
        exp_samples: [{labels: '{instance="a"}', value: 1}]
  - name: each family's outage pages by itself, and what is the whole node's pages once
    interval: 1m
    input_series:
      - {series: 'dhcp_fastpath_state{instance="a", state="ride-out"}', values: 0x5 1x10}
      - {series: 'dhcp_fastpath_ipv6_state{instance="a", family="ipv6", state="ride-out"}', values: 1x15}
      - {series: 'dhcp_fastpath_ride_out_seconds{instance="a"}', values: 9000x15}
      - {series: 'dhcp_fastpath_ipv6_ride_out_seconds{instance="a", family="ipv6"}', values: 600x15}
      - {series: 'dhcp_fastpath_leases{instance="a"}', values: 200x15}
      - {series: 'dhcp_fastpath_ipv6_leases{instance="a", family="ipv6"}', values: 200x15}
      - {series: 'dhcp_fastpath_bypass_on{instance="a"}', values: 1x15}
      - {series: 'dhcp_fastpath_ipv6_bypass_on{instance="a", family="ipv6"}', values: 1x15}
      - {series: 'dhcp_fastpath_misses_total{instance="a", reason="miss_limit"}', values: 0+9x15}
      - {series: 'dhcp_fastpath_ipv6_misses_total{instance="a", family="ipv6", reason="miss_limit"}', values: 0+9x15}
      - {series: 'dhcp_fastpath_ipv6_ready{instance="a", family="ipv6"}', values: 1x15}
    promql_expr_test:
      - expr: count by (alertname, family) (ALERTS{alertstate="firing"})
        eval_time: 3m
        exp_samples:
          - {labels: '{alertname="DhcpFastpathKeaDown", family="ipv6"}', value: 1}
          - {labels: '{alertname="DhcpFastpathRideOutRunningShort", family="ipv6"}', value: 1}
          - {labels: '{alertname="DhcpFastpathRideOutEnding", family="ipv6"}', value: 1}
      - expr: count by (alertname) (ALERTS{alertstate="firing", alertname!~".*RideOut.*"})
        eval_time: 12m
        exp_samples:
          - {labels: '{alertname="DhcpFastpathKeaDown"}', value: 2}
          - {labels: '{alertname="DhcpFastpathStorm"}', value: 2}
          - {labels: '{alertname="DhcpFastpathBypassOn"}', value: 1}
