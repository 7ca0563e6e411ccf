# An application on the hub. Nothing here knows of the fleet.
apiVersion: v1
kind: Namespace
metadata:
  name: guestbook
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: settings
  namespace: guestbook
data:
  greeting: Hello from the hub
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  namespace: guestbook
spec:
  replicas: 2
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      containers:
        - name: web
          image: nginx:1.27
          ports: [{containerPort: 80}]
          envFrom: [{configMapRef: {name: settings}}]
---
apiVersion: v1
kind: Service
metadata:
  name: web
  namespace: guestbook
spec:
  selector: {app: web}
  ports: [{port: 80}]
