apiVersion: v2
name: storefront
description: A web application with every type of Service, for the placement tests
version: 1.0.0
