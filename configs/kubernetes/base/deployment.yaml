apiVersion: apps/v1
kind: Deployment
metadata:
  name: stream-nb
  labels:
    app.kubernetes.io/name: stream-nb
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: stream-nb
  strategy:
    # A worker started in a Kafka outage has no model, so none stops until its successor is ready.
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: stream-nb
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
        prometheus.io/path: /metrics
    spec:
      serviceAccountName: stream-nb
      automountServiceAccountToken: false
      # They would be named STREAM_NB_*, like the variables that override the config.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: stream-nb
      containers:
        - name: worker
          image: stream-nb
          # No `command`: the image's entry point puts the compiled kernels in place.
          args: [serve, --config, /etc/stream-nb/config/config.toml, --log-json]
          ports:
            - name: http
              containerPort: 9464
          # /healthz answers before the model is loaded, and while any kernel compiles.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 90
          # Neither probe fails in a Kafka outage, as /readyz and /readyz/events would.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz/predict, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 3
          lifecycle:
            # Requests keep coming until every node has dropped this pod from the Service.
            preStop:
              exec:
                command: [sleep, "5"]
          resources:
            # No CPU limit: a large step uses a second core, and throttling would delay requests.
            requests:
              cpu: "1"
              memory: 1536Mi
              ephemeral-storage: 5Gi
            limits:
              memory: 1536Mi
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: config, mountPath: /etc/stream-nb/config, readOnly: true}
            - {name: secrets, mountPath: /etc/stream-nb/secrets, readOnly: true}
            - {name: waiting-events, mountPath: /var/lib/stream-nb}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap:
            name: stream-nb
        - name: secrets
          projected:
            defaultMode: 288 # 0440
            sources:
              - secret:
                  name: stream-nb
        # Rebuilt from Kafka at every start, so it needs no persistent volume. Its file is unlinked,
        # so the kubelet's usual count misses it: reserve room with ephemeral-storage.
        - name: waiting-events
          emptyDir: {}
        # For the kernels, for compiling Protobuf schemas, and for the last 11 minutes' answers to
        # POST /events. Those grow with the traffic, so a size limit could evict a busy worker.
        - name: tmp
          emptyDir: {}
