# The Leases of a host with one of these presets: those of the agent that it replaces, so that the two exclude each other.
hub: {namespace: fleet-system, names: [136224848560.hub.fleet.azure.com]}
member: {namespace: kube-system, names: [136224848560.hub.fleet.azure.com, 136224848560.member.fleet.azure.com]}
