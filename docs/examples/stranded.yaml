# Three nodes of 8 GPUs. Thirteen are free, but no node has the 8 that the pod asks for.
apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: Node, metadata: {name: gpu-a, labels: {pool: gpu}}, status: {allocatable: {cpu: 64, memory: 512Gi, pods: 110, nvidia.com/gpu: 8}}}
- {apiVersion: v1, kind: Node, metadata: {name: gpu-b, labels: {pool: gpu}}, status: {allocatable: {cpu: 64, memory: 512Gi, pods: 110, nvidia.com/gpu: 8}}}
- {apiVersion: v1, kind: Node, metadata: {name: gpu-c, labels: {pool: gpu}}, status: {allocatable: {cpu: 64, memory: 512Gi, pods: 110, nvidia.com/gpu: 8}}}
- apiVersion: v1
  kind: Pod
  metadata: {name: embed-1, ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: embed, uid: embed, controller: true}]}
  spec: {nodeName: gpu-a, containers: [{name: main, image: example.com/app, resources: {limits: {nvidia.com/gpu: 2}}}]}
- apiVersion: v1
  kind: Pod
  metadata: {name: embed-2, ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: embed, uid: embed, controller: true}]}
  spec: {nodeName: gpu-a, containers: [{name: main, image: example.com/app, resources: {limits: {nvidia.com/gpu: 2}}}]}
- apiVersion: v1
  kind: Pod
  metadata: {name: rank-1, ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: rank, uid: rank, controller: true}]}
  spec: {nodeName: gpu-b, containers: [{name: main, image: example.com/app, resources: {limits: {nvidia.com/gpu: 1}}}]}
- apiVersion: v1
  kind: Pod
  metadata: {name: rank-2, ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: rank, uid: rank, controller: true}]}
  spec: {nodeName: gpu-b, containers: [{name: main, image: example.com/app, resources: {limits: {nvidia.com/gpu: 1}}}]}
- apiVersion: v1
  kind: Pod
  metadata: {name: rank-3, ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: rank, uid: rank, controller: true}]}
  spec: {nodeName: gpu-b, containers: [{name: main, image: example.com/app, resources: {limits: {nvidia.com/gpu: 1}}}]}
- apiVersion: v1
  kind: Pod
  metadata: {name: notebook}
  spec: {nodeName: gpu-c, containers: [{name: main, image: example.com/app, resources: {limits: {nvidia.com/gpu: 4}}}]}
- apiVersion: v1
  kind: Pod
  metadata: {name: train}
  spec: {containers: [{name: main, image: example.com/app, resources: {limits: {nvidia.com/gpu: 8}}}]}
