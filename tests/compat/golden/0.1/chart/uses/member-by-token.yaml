role: member
member:
  name: eu-1
  hub:
    server: https://hub.test
    caBundle: "-----BEGIN CERTIFICATE-----"
    tokenFile: /config/token
    tokenSidecar: {image: "registry.test/refresh:1"}
