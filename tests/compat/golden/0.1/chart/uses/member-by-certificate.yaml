role: member
member: {name: eu-1, hub: {server: "https://hub.test", clientCertificateSecret: client}}
