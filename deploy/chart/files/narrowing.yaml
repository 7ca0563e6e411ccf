# The bundled modules whose wildcard permissions `placement.kinds` narrows.
#   job: `select` also sets the module's allowedPropagatingAPIs, and `apply` lets it write any role if roles are placed.
#   ownResources: by group, what the module needs for itself and otherwise has through its wildcard.
#   alsoAllowed: further entries for allowedPropagatingAPIs.
work-propagation:
  job: select
  ownResources:
    fleet.azure.com: [clusterresourceplacements, memberclusters]
    multicluster.x-k8s.io: [works]
work-applier:
  job: apply
  ownResources:
    multicluster.x-k8s.io: [appliedworks]
fleet-placement:
  job: select
  ownResources:
    cluster.kubernetes-fleet.io: [memberclusters]
    placement.kubernetes-fleet.io:
      - clusterresourceplacements
      - resourceplacements
      - clusterschedulingpolicysnapshots
      - schedulingpolicysnapshots
      - clusterresourcesnapshots
      - resourcesnapshots
      - clusterresourcebindings
      - resourcebindings
      - clusterresourceplacementstatuses
      - clusterresourceenvelopes
      - resourceenvelopes
      - clusterresourceoverrides
      - resourceoverrides
      - clusterresourceoverridesnapshots
      - resourceoverridesnapshots
      - clusterstagedupdateruns
      - stagedupdateruns
  # An entry has to name a version, and the hub's CRDs decide which one is preferred.
  alsoAllowed:
    - placement.kubernetes-fleet.io/v1beta1/ClusterResourceEnvelope,ResourceEnvelope
    - placement.kubernetes-fleet.io/v1/ClusterResourceEnvelope,ResourceEnvelope
# It has wildcards only with enableStatusBackReporting.
fleet-work-generator:
  job: report
fleet-applier:
  job: apply
  ownResources:
    placement.kubernetes-fleet.io: [appliedworks]
