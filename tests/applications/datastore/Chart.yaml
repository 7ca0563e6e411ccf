apiVersion: v2
name: datastore
description: A database with storage, jobs and large Secrets, for the placement tests
version: 1.0.0
