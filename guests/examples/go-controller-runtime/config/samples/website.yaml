apiVersion: web.example.com/v1
kind: Website
metadata:
  name: shop
spec:
  image: nginxinc/nginx-unprivileged:1.29
  replicas: 2
