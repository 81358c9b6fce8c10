apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
clusterDNS: [10.88.0.1]
clusterDomain: cluster.local
resolvConf: ""
# As on Talos, the only node is a tainted control plane.
registerWithTaints:
  - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
# It shares the machine, so it manages none of it.
cgroupsPerQOS: false
enforceNodeAllocatable: []
evictionHard: {nodefs.available: "0%"}
failSwapOn: false
imageGCHighThresholdPercent: 100
makeIPTablesUtilChains: false
oomScoreAdj: 0
authentication:
  anonymous: {enabled: true}
  webhook: {enabled: false}
authorization: {mode: AlwaysAllow}
