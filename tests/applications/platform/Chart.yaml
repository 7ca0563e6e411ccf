apiVersion: v2
name: platform
description: A cluster add-on with CRDs, RBAC and quotas, for the placement tests
version: 1.0.0
