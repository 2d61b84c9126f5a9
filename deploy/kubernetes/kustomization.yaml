apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: stamplog
resources:
  - namespace.yaml
  - services.yaml
  - statefulset.yaml
  - disruption-budget.yaml
  - network-policy.yaml
images:
  # Add `newName`, with the registry that you have pushed the image to.
  - name: stamplog
    newTag: 0.1.0
configMapGenerator:
  # Any setting can be a variable here. A change restarts the pods, one at a time.
  - name: stamplog
    literals:
      # The pods with a lower number found the cluster, and the others join it. Set it to 0 once
      # the cluster runs: pods that have all lost their volumes then wait, and found no second one.
      - FOUNDERS=3
      - STAMPLOG_MEMORY_BUDGET=1GiB
      - STAMPLOG_LOG_FORMAT=json
