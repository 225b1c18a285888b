# kubectl apply -k configs/kubernetes, after the steps in docs/guides/production.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - base
images:
  - name: stream-nb
    newName: registry.example.com/stream-nb
    newTag: 0.1.0
components:
  # - pod-monitor    # needs the Prometheus Operator
  # - scale-on-lag   # needs KEDA, and a Prometheus that scrapes the workers
