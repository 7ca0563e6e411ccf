apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  type: {{ if .Values.upgraded }}ClusterIP{{ else }}NodePort{{ end }}
  selector: {app: web}
  ports: [{name: http, port: 80, targetPort: http}]
---
apiVersion: v1
kind: Service
metadata:
  name: public
spec:
  type: LoadBalancer
  externalTrafficPolicy: Local
  selector: {app: web}
  ports:
    - {name: https, port: 443}
    - {name: quic, port: 443, protocol: UDP, targetPort: {{ if .Values.upgraded }}8443{{ else }}443{{ end }}}
---
apiVersion: v1
kind: Service
metadata:
  name: admin
spec:
  type: {{ if .Values.upgraded }}NodePort{{ else }}ClusterIP{{ end }}
  selector: {app: web}
  ports: [{port: 9000}]
---
apiVersion: v1
kind: Service
metadata:
  name: payments
spec: {type: ExternalName, externalName: payments.example.com}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: web
spec:
  ingressClassName: storefront
  rules:
    - host: {{ if .Values.upgraded }}shop{{ else }}www{{ end }}.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {service: {name: web, port: {name: http}}}}
---
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata:
  name: storefront
  labels: {test: storefront}
spec: {controller: example.com/ingress}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: web
spec:
  podSelector: {}
  ingress:
    - ports: [{port: http}]
  {{- if .Values.upgraded }}
  policyTypes: [Ingress, Egress]
  {{- end }}
