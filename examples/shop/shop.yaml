# The shop of the tutorial and the recipes. Its image exists only in the sandbox.
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
        - name: web
          image: sandbox.local/workload:1
          command: [shop, web]
          env:
            - {name: PRODUCTS_TIMEOUT_MS, value: "5000"}
          ports: [{containerPort: 8080}]
          readinessProbe: {httpGet: {path: /metrics, port: 8080}, periodSeconds: 1}
          # It serves on until kube-proxy has stopped sending it connections.
          lifecycle: {preStop: {sleep: {seconds: 2}}}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: DoNotSchedule
          labelSelector: {matchLabels: {app: web}}
          matchLabelKeys: [pod-template-hash]
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  selector: {app: web}
  ports: [{port: 8080}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: db}
spec:
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec:
      containers:
        - name: db
          image: sandbox.local/workload:1
          command: [shop, db]
          ports: [{containerPort: 8080}]
          readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 1}
          volumeMounts: [{name: data, mountPath: /data}]
      volumes:
        - {name: data, emptyDir: {medium: Memory, sizeLimit: 8Mi}}
---
apiVersion: v1
kind: Service
metadata: {name: db}
spec:
  selector: {app: db}
  ports: [{port: 8080}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: worker}
spec:
  replicas: 2
  selector: {matchLabels: {app: worker}}
  template:
    metadata: {labels: {app: worker}}
    spec:
      containers:
        - name: worker
          image: sandbox.local/workload:1
          command: [shop, worker]
          # A worker is ready once there is a leader.
          startupProbe:
            exec: {command: [wget, -qO, /dev/null, "db:8080/leader"]}
            periodSeconds: 1
            failureThreshold: 120
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: customer}
spec:
  selector: {matchLabels: {app: customer}}
  template:
    metadata:
      labels: {app: customer}
      annotations: {kubectl.kubernetes.io/default-container: browse}
    spec:
      containers:
        - name: browse
          image: sandbox.local/workload:1
          command: [shop, load, --forever, --requests=5, GET, "http://web:8080/products"]
          # The customer is ready once the Service leads to web.
          startupProbe:
            exec: {command: [wget, -qO, /dev/null, "web:8080/products"]}
            periodSeconds: 1
            failureThreshold: 120
        - name: buy
          image: sandbox.local/workload:1
          command: [shop, load, --forever, --requests=5, POST, "http://web:8080/orders"]
