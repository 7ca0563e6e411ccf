role: member
member: {name: eu-1, hub: {kubeconfigSecret: to-hub}}
